"""How scores are computed: the executors, their verification, and precision. It imports no task."""

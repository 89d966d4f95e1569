"""`sweep`: planning a task's units, sharing them among processes, and storing them in a run folder."""

"""The sweep: load a model, plan the work, fork each example into its conditions, store the scores."""

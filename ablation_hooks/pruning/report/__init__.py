"""The report of `ablate prune`."""

"""The report of `ablate winograd`."""

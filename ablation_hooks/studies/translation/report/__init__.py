"""The reports of `ablate translation`."""

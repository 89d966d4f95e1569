"""The `ablate` command: it parses and calls."""

"""The report of `ablate language-id`."""

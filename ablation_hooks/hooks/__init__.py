"""Head names, the table of sites, the hook registry and `with ablate(...)`. Imports nothing else of ours."""

"""The hook registry, how a hook is called, and `with ablate(...)`."""

"""Task definitions (YAML) and their examples."""

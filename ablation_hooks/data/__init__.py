"""Reading users' files: task definitions (YAML), tables of examples, and parallel text."""

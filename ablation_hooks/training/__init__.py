"""Fine-tuning an encoder on a task, into a folder that a sweep can take."""

"""What goes into a model and what is measured: the `Task` interface, and a file for each kind of task."""

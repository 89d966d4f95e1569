"""Processes, devices and progress; locking, resuming and sharing the work of a command."""

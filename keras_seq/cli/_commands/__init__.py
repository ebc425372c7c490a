"""One module for each command: its `Settings`, and `run`."""

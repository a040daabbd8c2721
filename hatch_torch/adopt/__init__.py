"""`init` and `remove`."""

"""The decision, with no I/O."""

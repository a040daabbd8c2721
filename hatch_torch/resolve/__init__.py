"""Choosing with the index and the dependency graph in view. The door is `resolver`."""

"""Changing an environment."""

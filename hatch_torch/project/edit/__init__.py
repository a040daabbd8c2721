"""Editing a project's files, with a way back."""

"""Errors, files, logging and child processes. Nothing here knows about torch."""

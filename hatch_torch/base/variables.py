"""Environment variables that are switches."""

import os


def is_set(variable: str) -> bool:
    """Return whether an environment variable is switched on, as by "1" or "true"."""
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on", "y", "t")

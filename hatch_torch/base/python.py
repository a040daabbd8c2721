"""The running interpreter."""

import os
import sys


def running_python() -> str:
    """Return this Python's version as "3.12", or as "3.13t" if it is free-threaded."""
    free_threaded = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version
    return f"3.{sys.version_info.minor}{'t' if free_threaded else ''}"


def base_interpreter() -> str:
    """Return this Python's program outside any environment, whose facts uv has cached."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))

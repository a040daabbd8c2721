"""Finding uv."""

import os
import shutil


def uv_on_hand() -> str | None:
    """The uv that is running this, or else the one on PATH."""
    return shutil.which(os.environ.get("UV", "uv")) or shutil.which("uv")

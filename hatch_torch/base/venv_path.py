"""Where a project keeps its virtual environment."""

from __future__ import annotations

import os
from pathlib import Path

from hatch_torch.base.files import read_text

VARIABLE = "UV_PROJECT_ENVIRONMENT"


def project_environment(root: Path) -> Path:
    """Return the environment's folder, which need not exist yet. `root` is the workspace's."""
    return followed(root / (os.environ.get(VARIABLE) or ".venv"))


def followed(venv: Path) -> Path:
    """Return the folder itself, or the one that it names if it is a text file (PEP 832)."""
    return venv.parent / read_text(venv).strip() if venv.is_file() else venv

"""Finding the project that a command runs in."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import PathLike

if TYPE_CHECKING:
    from hatch_torch.project.project import Project


def find_project(start: PathLike = ".") -> Project | None:
    """Return the project whose settings count in a folder."""
    here = Path(start).resolve()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").is_file():
            from hatch_torch.project.project import Project  # slow to import

            return Project(folder).with_the_settings
    return None


def require_project(start: PathLike = ".") -> Project:
    """Return the project for a folder, or raise an error that says what to do without one."""
    project = find_project(start)
    if project is None:
        step = "Go to your project first."
        if Path(start, "requirements.txt").is_file():
            step = "For a requirements file, run `hatch-torch install -r requirements.txt`."
        raise HatchTorchError(f"There is no pyproject.toml here or above. {step}")
    return project


def require_adopted_project(start: PathLike = ".") -> Project:
    """Return the project for a folder, or raise an error unless it uses hatch-torch."""
    project = require_project(start)
    if project.layout is None:
        raise HatchTorchError("This project does not use hatch-torch yet. Run `hatch-torch init`.")
    return project

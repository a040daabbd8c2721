"""Finding the project that a command runs in. Kept apart, since `project` is slow to import."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from hatch_torch.errors import HatchTorchError

if TYPE_CHECKING:
    from hatch_torch.project import Project


def find_project(start: str = ".") -> Project | None:
    """The nearest project, or the one that holds the hook in its workspace."""
    folder = os.path.realpath(start)
    while not os.path.isfile(os.path.join(folder, "pyproject.toml")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    from hatch_torch.project import holding_the_hook

    return holding_the_hook(folder)


def require_project(start: str = ".", *, adopted: bool) -> Project:
    project = find_project(start)
    if project is None:
        raise HatchTorchError("There is no pyproject.toml here or above. Go to your project first.")
    if adopted and project.table is None and not project.has_shared_lock:
        raise HatchTorchError("This project does not use hatch-torch yet. Run `hatch-torch init`.")
    return project

"""The Python of a project's environment, which need not be the one that runs this command."""

from __future__ import annotations

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.discover import find_environment
from hatch_torch.environment.environment import Environment
from hatch_torch.project.project import Project
from hatch_torch.uv.runner import Uv, uv_on_hand


def project_python(project: Project, asked: str | None = None) -> str | None:
    """The one that uv will use, or without uv, the one that `verify-torch` would check."""
    try:
        if not uv_on_hand():
            return find_environment(asked).python
        request = [asked] if asked else []
        found = Uv.find().output("python", "find", *request, cwd=project.workspace.root)
        return Environment.of(found.strip()).python
    except HatchTorchError:  # the installer will say what is wrong with it
        return None

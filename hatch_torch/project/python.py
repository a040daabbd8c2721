"""The Python of a project's environment, which need not be the one that runs this command."""

from __future__ import annotations

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.discover import find_environment
from hatch_torch.environment.environment import Environment
from hatch_torch.project.project import Project
from hatch_torch.uv.runner import uv_on_hand


def project_python(project: Project, asked: str | None = None) -> str | None:
    """The one that uv will use, or without uv, the one that `verify-torch` would check."""
    uv = uv_on_hand()
    try:
        if not uv:
            return find_environment(asked).python
        command = [uv, "python", "find", asked] if asked else [uv, "python", "find"]
        found = processes.capture(command, cwd=project.workspace.root, seconds=60)
        return None if found.returncode else Environment.of(found.stdout.strip()).python
    except HatchTorchError:  # the installer will say what is wrong with it
        return None

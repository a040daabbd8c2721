"""A build's project in a scratch folder, where it has the user's own settings for uv.

Those may hold credentials, so they are never written into torch-auto/.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from hatch_torch.base.files import parse_toml
from hatch_torch.base.toml_text import render
from hatch_torch.project.project import Project
from hatch_torch.resolve.graph import scratch

# These speak of the project's own requirements, extras and groups.
_NOT_INHERITED = """
    conflicts constraint-dependencies dependency-groups dev-dependencies environments
    exclude-dependencies no-build-isolation no-sources override-dependencies pip reinstall
    reinstall-package required-environments sources upgrade upgrade-package extra-build-dependencies
""".split()  # noqa: SIM905


def write_side_project(
    folder: Path, project: Project, pyproject: dict[str, Any], lock: str | None
) -> None:
    """Write a build's project and lock into `folder`, merged with the user's settings for uv."""
    inherited = {k: v for k, v in scratch.uv_table(project).items() if k not in _NOT_INHERITED}
    own = pyproject["tool"]["uv"]
    uv = {**inherited, **own, "index": [*inherited.get("index", []), *own["index"]]}
    scratch.write_pyproject(folder, {**pyproject, "tool": {"uv": uv}})
    scratch.copy_configuration_files(project, folder)
    if lock:
        (folder / "uv.lock").write_text(lock, encoding="utf-8")


def relocated(lock: str, folder: Path) -> str:
    """Return the text of the lock in `folder`, with each local index by its absolute path."""

    def absolute(found: re.Match[str]) -> str:
        place = parse_toml(found[0])["registry"]
        if "://" not in place:
            place = Path(os.path.normpath(folder / place)).as_posix()
        return f"registry = {render(place)}"

    return re.sub(r'registry = "(?:[^"\\]|\\.)*"', absolute, lock)

"""Choosing a layout, and putting it in or taking it out."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from hatch_torch import checkout
from hatch_torch.adopt import hook, shared
from hatch_torch.adopt.changes import UNDO, Changes
from hatch_torch.adopt.migrate import migrate
from hatch_torch.deliver import memo, origin
from hatch_torch.errors import HatchTorchError
from hatch_torch.files import dig
from hatch_torch.project import SELECTOR_FOLDER, SELECTOR_NAME, Project

_ADD = {"hook": hook.add_hook, "selector": hook.add_selector, "shared lock": shared.add_shared_lock}
_REMOVE = {
    "hook": hook.remove_hook,
    "selector": hook.remove_selector,
    "shared lock": shared.remove_shared_lock,
}


def layout_of(project: Project) -> str | None:
    if project.has_shared_lock:
        return "shared lock"
    if any(member.is_selector for member in project.family):
        return "selector"
    return "hook" if project.table is not None else None


def _check(project: Project) -> None:
    data = project.data
    dynamic = "dependencies" in (dig(data, "project", "dynamic") or [])
    if dig(data, "tool", "poetry", "dependencies") and ("project" not in data or dynamic):
        raise HatchTorchError(
            "The dependencies are in [tool.poetry], which neither uv nor the hook reads. "
            "Move them to [project] first. Nothing was changed."
        )
    if not isinstance(data.get("project"), dict) and not dig(data, "tool", "uv", "workspace"):
        raise HatchTorchError(
            "pyproject.toml has no [project] table. Declare the name, the version and the "
            "dependencies there first. Nothing was changed."
        )


def _natural_layout(project: Project) -> str:
    hatchling = dig(project.data, "build-system", "build-backend") == "hatchling.build"
    uv = dig(project.data, "tool", "uv") or {}
    return "hook" if hatchling and "workspace" not in uv and uv.get("package", True) else "selector"


def plan_init(project: Project, wanted: str | None) -> tuple[Changes, str]:
    _check(project)
    present = layout_of(project)
    if present and wanted and present != wanted:
        raise HatchTorchError(
            f"This project has the {present} layout. Run `hatch-torch remove` first."
        )
    layout = present or wanted or _natural_layout(project)
    if layout == "shared lock" and "project" not in project.data:
        raise HatchTorchError(
            "uv lets dependency groups conflict only within a project. Give the workspace's root "
            "a [project] table that depends on its members, or use plain `init`."
        )
    if layout == "selector" and not present and (project.root / hook.SELECTOR_FILE).exists():
        name = dig(Project(project.root / SELECTOR_FOLDER).data, "project", "name")
        if name != SELECTOR_NAME:
            raise HatchTorchError(f"{SELECTOR_FOLDER}/ holds another project. Rename that folder.")
    requirement = origin.installed_from() or _without_a_source()
    changes = Changes(project.root)
    mirror = None if present == "shared lock" else migrate(changes, project)
    _ADD[layout](changes, project, requirement, mirror)
    if changes.pending() and not present:
        changes.notes += _advice(project, layout, requirement)
    return changes, layout


def _without_a_source() -> str:
    """Installed by name, so from an index that the user trusts, or run from a bare checkout."""
    folder = Path(__file__).parents[2]
    if (folder / "pyproject.toml").is_file():
        return f"hatch-torch @ {folder.as_uri()}"
    from importlib.metadata import version

    return f"hatch-torch>={version('hatch-torch')}"


def _advice(project: Project, layout: str, requirement: str) -> list[str]:
    notes = []
    if "file:" in requirement:
        notes.append(
            f"Warning: `{requirement}` is a local path, which teammates will not have. "
            "Before you commit, change it to a git URL."
        )
    elif "@" not in requirement:
        notes.append(
            "Warning: hatch-torch is required by name, as it was installed. It is not on PyPI, so "
            "make sure that only your own index can supply it, or change it to a git URL."
        )
    if layout != "shared lock" and origin.allows_older_python(project.requires_python):
        notes.append(
            f"Warning: the hook needs Python {origin.OLDEST_PYTHON} or newer, so "
            f"{'installing from source' if layout == 'hook' else '`uv sync`'} fails on the older "
            "ones that `requires-python` allows."
        )
    if layout == "hook":
        notes.append(
            "If others depend on this project by git URL, prefer `init --selector`: "
            "this layout's pins would enter their locks."
        )
    elif layout == "selector":
        notes.append(
            f"Commit {SELECTOR_FOLDER}/. It serves uv only: `pip install .` does not see it."
        )
    return notes


def plan_remove(project: Project) -> Changes:
    changes = Changes(project.root)
    layout = layout_of(project)
    if layout and not changes.restore_exactly():
        _REMOVE[layout](changes)
        changes.notes.append(
            "Any routing that `init` migrated is not restored; see version control."
        )
    return changes


def clean_up(root: Path) -> None:
    """Delete what hatch-torch generated. A `.torch` can also be torch's own cache."""
    for folder in (root, root / SELECTOR_FOLDER):
        shutil.rmtree(checkout.path(folder, "watch"), ignore_errors=True)
        for name in (checkout.SOURCE, UNDO, memo.NAME, checkout.LAST, ".gitignore"):
            Path(checkout.path(folder, name)).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.rmdir(checkout.path(folder))
    with contextlib.suppress(OSError):
        os.rmdir(root / SELECTOR_FOLDER)

"""Choosing a layout, and putting it in or taking it out."""

from __future__ import annotations

import contextlib
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from hatch_torch.adopt import hook, in_place, selector, shared_lock
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.migrate import migrate
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.deliver import origin
from hatch_torch.project import folder
from hatch_torch.project.layout import SELECTOR_FOLDER, Layout
from hatch_torch.project.project import Project


class _Editor(Protocol):
    """A module that writes one layout."""

    ADVICE: str

    def add(self, changes: Changes, adoption: Adoption) -> None: ...

    def remove(self, changes: Changes) -> None: ...


_EDITORS: dict[Layout, _Editor] = {
    Layout.HOOK: hook,
    Layout.SELECTOR: selector,
    Layout.SHARED_LOCK: shared_lock,
    Layout.IN_PLACE: in_place,
}
_WITH_POETRY = (
    "To stay with Poetry, run `poetry run verify-torch --fix` after `poetry install`, or give "
    "torch the index that `hatch-torch explain` prints, with `poetry source add`."
)


def plan_init(
    project: Project, wanted: Layout | None, *, offline: bool, plain: bool = False
) -> tuple[Changes, Layout]:
    _check_adoptable(project)
    present = project.layout
    if present and wanted and present is not wanted:
        raise HatchTorchError(
            f"This project has the {present} layout. Run `hatch-torch remove` first."
        )
    layout = present or wanted or _natural_layout(project)
    changes = Changes(project.root)
    requirement = origin.installed_from() or _requirement_without_a_source()
    # A shared lock's own routing looks hand-written.
    mirror = None if present is Layout.SHARED_LOCK else migrate(changes, project)
    settings = project.with_the_hook.settings(offline=offline)
    settings = settings._replace(index_url=settings.index_url or mirror)
    adoption = Adoption(changes.project(), requirement, mirror, settings, plain)
    _EDITORS[layout].add(changes, adoption)
    if not present:
        changes.notes += [*_warnings(project, layout, requirement), _EDITORS[layout].ADVICE]
    return changes, layout


def plan_remove(project: Project) -> Changes:
    changes = Changes(project.root)
    if project.layout and not changes.restore_exactly():
        _EDITORS[project.layout].remove(changes)
        changes.notes.append(
            "Any routing that `init` migrated is not restored; see version control."
        )
    return changes


def delete_generated_files(root: Path) -> None:
    folder.delete(root)
    folder.delete(root / SELECTOR_FOLDER)
    with contextlib.suppress(OSError):
        (root / SELECTOR_FOLDER).rmdir()


def _check_adoptable(project: Project) -> None:
    has_table = project.get("project") is not None
    dynamic = "dependencies" in (project.get("project", "dynamic") or [])
    if project.get("tool", "poetry", "dependencies") and (dynamic or not has_table):
        raise HatchTorchError(
            "The dependencies are in [tool.poetry], which neither uv nor the hook reads. "
            f"{_WITH_POETRY} To move to uv, put them in [project] first. Nothing was changed."
        )
    if project.layout is None and _is_managed_by_poetry(project):
        raise HatchTorchError(
            f"Poetry manages this project, and would not follow the routes. {_WITH_POETRY} To move "
            "to uv, run `uv lock`, and delete any poetry.lock. Nothing was changed."
        )
    if not has_table and not project.get("tool", "uv", "workspace"):
        raise HatchTorchError(
            "pyproject.toml has no [project] table. Declare the name, the version and the "
            "dependencies there first. Nothing was changed."
        )


def _is_managed_by_poetry(project: Project) -> bool:
    has_settings = project.get("tool", "poetry") is not None
    has_lock = (project.root / "poetry.lock").is_file()
    return has_lock or (has_settings and not project.lock_path.is_file())


def _natural_layout(project: Project) -> Layout:
    on_hatchling = project.get("build-system", "build-backend") == "hatchling.build"
    uv = project.get("tool", "uv") or {}
    is_one_package = "workspace" not in uv and uv.get("package", True)
    return Layout.HOOK if on_hatchling and is_one_package else Layout.SELECTOR


def _requirement_without_a_source() -> str:
    """Run from a bare checkout, or installed by name, so from an index that the user trusts."""
    checkout = Path(__file__).parents[2]
    if (checkout / "pyproject.toml").is_file():
        return f"hatch-torch @ {checkout.as_uri()}"
    return f"hatch-torch>={version('hatch-torch')}"


def _warnings(project: Project, layout: Layout, requirement: str) -> list[str]:
    warnings = []
    if "file:" in requirement:
        warnings.append(
            f"Warning: `{requirement}` is a local path, which teammates will not have. "
            "Before you commit, change it to a git URL."
        )
    elif "@" not in requirement:
        warnings.append(
            "Warning: hatch-torch is required by name, as it was installed. It is not on PyPI, so "
            "make sure that only your own index can supply it, or change it to a git URL."
        )
    if layout.has_hook and origin.allows_older_python(project.requires_python):
        what = "installing from source" if layout is Layout.HOOK else "`uv sync`"
        warnings.append(
            f"Warning: the hook needs Python {origin.OLDEST_PYTHON} or newer, so {what} fails on "
            "the older ones that `requires-python` allows."
        )
    return warnings

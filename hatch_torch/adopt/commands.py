"""Choosing a layout, and putting it in or taking it out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from hatch_torch.adopt import (
    hook,
    in_place,
    obstacles,
    own_source,
    selector,
    shared_lock,
    switching,
)
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.migrate import migrate
from hatch_torch.adopt.shared_tables import ENVIRONMENTS
from hatch_torch.base import processes
from hatch_torch.deliver import origin
from hatch_torch.project import folder, variants
from hatch_torch.project.hand_routing import backends_by_hand
from hatch_torch.project.layout import SELECTOR_FOLDER, Layout
from hatch_torch.project.project import Project
from hatch_torch.project.shared_table import TABLE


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


def plan_init(
    project: Project,
    wanted: Layout | None,
    *,
    offline: bool,
    plain: bool = False,
    convert: bool = False,
) -> tuple[Changes, Layout]:
    obstacles.check_adoptable(project, may_convert=convert or wanted is not None)
    present, layout = project.layout, wanted or _default_layout(project, convert=convert)
    changes = Changes(project.root)
    if present and present is not layout:
        _EDITORS[present].remove(changes)
    by_hand = backends_by_hand(changes.project()) if layout.has_hook else {}
    # A shared lock's own routing looks hand-written.
    keeps_its_routing = layout is Layout.IN_PLACE or layout is present is Layout.SHARED_LOCK
    mirror = None if keeps_its_routing else migrate(changes)

    settings = project.with_the_hook.settings(offline=offline)
    settings = settings._replace(index_url=settings.index_url or mirror)
    requirement = own_source.requirement()
    # Only the flag moves a shared lock on to a newer format.
    plain = plain or (wanted is None and (project.get(*TABLE) or {}).get("format", 1) == 1)
    adoption = Adoption(changes.project(), requirement, mirror, settings, plain, by_hand)
    _EDITORS[layout].add(changes, adoption)
    if present and present is not layout:
        switching.carry_settings(changes, project.with_the_hook, layout)
    if present is not layout:
        changes.notes += [*_warnings(adoption, layout), _EDITORS[layout].ADVICE]
    elif changes.pending():
        own_source.bring_up_to_date(changes, requirement)
    return changes, layout


def plan_remove(project: Project) -> Changes:
    changes = Changes(project.root)
    if project.layout is None:  # an earlier run may have been cut short
        changes.restore_the_unedited()
        selector.remove_leftover(changes)
    elif not changes.restore_exactly():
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


def _default_layout(project: Project, *, convert: bool) -> Layout:
    present = project.layout
    if present and not (convert and present is Layout.IN_PLACE):
        return present
    if not convert and variants.found_in(project):
        return Layout.IN_PLACE
    on_hatchling = project.get("build-system", "build-backend") == "hatchling.build"
    uv = project.get("tool", "uv") or {}
    is_one_package = "workspace" not in uv and uv.get("package", True)
    return Layout.HOOK if on_hatchling and is_one_package else Layout.SELECTOR


def _warnings(adoption: Adoption, layout: Layout) -> Iterator[str]:
    project = adoption.project
    if layout is not Layout.IN_PLACE:
        yield from own_source.warnings(adoption.requirement)
        if project.get(*ENVIRONMENTS):
            yield (
                "Warning: torch's routes split the lock by platform, and tool.uv.environments then "
                "makes uv ask for a wheel of every package on each one. If `uv lock` finds no "
                "compatible wheels for a package, require it under a marker for the platforms that "
                "have one, such as `; sys_platform == 'win32'`."
            )
    if layout.has_hook and origin.allows_older_python(project.requires_python):
        what = "installing from source" if layout is Layout.HOOK else "`uv sync`"
        yield (
            f"Warning: the hook needs Python {origin.OLDEST_PYTHON} or newer, so {what} fails on "
            "the older ones that `requires-python` allows."
        )
    if layout.has_hook and _git_tracks(project.lock_path):
        yield (
            "git tracks uv.lock, and this layout locks one build for each platform. If your team "
            "has different GPUs on one platform, run `hatch-torch init --shared-lock`."
        )


def _git_tracks(path: Path) -> bool:
    command = ["git", "ls-files", "--error-unmatch", path.name]
    return path.is_file() and not processes.capture(command, cwd=path.parent, seconds=10).returncode

"""The layout with the hook in a sub-project, which a default dependency group pulls in."""

from __future__ import annotations

import posixpath
from typing import Any

from hatch_torch.adopt import hook
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document
from hatch_torch.adopt.uv_tables import (
    INDEXES,
    SOURCES,
    add_default_groups,
    remove_default_groups,
    sources_in,
)
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.model.needs import name_of
from hatch_torch.project import folder
from hatch_torch.project.layout import SELECTOR_FOLDER, SELECTOR_NAME
from hatch_torch.project.project import is_users_own

ADVICE = f"Commit {SELECTOR_FOLDER}/. It serves uv only: `pip install .` does not see it."
_FILE = f"{SELECTOR_FOLDER}/pyproject.toml"
_GROUP = ("dependency-groups", SELECTOR_FOLDER)
# A tool that reads the group and not uv's sources would look a bare name up on its index.
_REQUIREMENT = f"{SELECTOR_NAME} @ file:///${{PROJECT_ROOT}}/{SELECTOR_FOLDER}"
_MEMBERS = ("tool", "uv", "workspace", "members")
_SDIST_EXCLUDE = ("build", "targets", "sdist", "exclude")
_NOT_IN_SDIST = [f"/{SELECTOR_FOLDER}/{folder.FOLDER}", "/uv.lock"]


def add(changes: Changes, adoption: Adoption) -> None:
    selector, root = changes.document(_FILE), changes.document()
    if not selector.data:
        _start(selector, adoption.requirement)
    elif selector.get("project", "name") != SELECTOR_NAME:
        raise HatchTorchError(f"{SELECTOR_FOLDER}/ holds another project. Rename that folder.")

    watched = ["pyproject.toml", "uv.lock", *adoption.project.requirements_file_names]
    watched += hook.members_files(changes)
    hook.add_to_build(selector, adoption.requirement, watched, workspace="../")
    settings = {"index": adoption.mirror, "backends": hook.surveyed(changes, adoption).backends}
    hook.add_table(selector, ("tool", "hatch", "metadata", "hooks", "torch"), settings)
    hook.add_table(selector, ("tool", "hatch", "build", "hooks", "torch"), {})

    root.revise(_GROUP, lambda line: _REQUIREMENT if line == SELECTOR_NAME else line)
    if SELECTOR_NAME not in map(name_of, root.get(*_GROUP) or []):
        root.extend(_GROUP, [_REQUIREMENT])
    add_default_groups(root, [SELECTOR_FOLDER])
    root.extend(_MEMBERS, [SELECTOR_FOLDER])
    root.set((*SOURCES, SELECTOR_NAME), {"workspace": True})
    if root.get("build-system", "build-backend") == "hatchling.build":
        _keep_out_of_the_sdist(changes)


def remove(changes: Changes) -> None:
    root = changes.document()
    _keep_the_users_own(changes)
    remove_default_groups(root, [SELECTOR_FOLDER])
    root.discard(_MEMBERS, lambda member: member == SELECTOR_FOLDER)
    root.delete((*SOURCES, SELECTOR_NAME))
    table, keys = hook.hatch_setting(changes, *_SDIST_EXCLUDE)
    table.discard(keys, lambda pattern: pattern in _NOT_IN_SDIST)
    changes.delete(_FILE)


def remove_leftover(changes: Changes) -> None:
    if changes.document(_FILE).get("project", "name") == SELECTOR_NAME:
        _keep_the_users_own(changes)
        changes.delete(_FILE)


def _keep_the_users_own(changes: Changes) -> None:
    """They were installed by default, and in `dev` they still are."""
    root, selector = changes.document(), changes.document(_FILE)
    lines = [*(selector.get("project", "dependencies") or []), *(root.get(*_GROUP) or [])]
    lines = list(filter(is_users_own, lines))
    if not lines:
        return
    root.extend(("dependency-groups", "dev"), lines)
    changes.notes.append(f"Moved from the selector to the group dev: {', '.join(map(str, lines))}.")
    for name, sources in sources_in(selector).items():
        if is_users_own(name) and root.get(*SOURCES, name) is None:
            root.set((*SOURCES, name), [_from_the_root(source) for source in sources])
    if indexes := selector.get(*INDEXES):
        root.extend(INDEXES, indexes)


def _from_the_root(source: dict[str, Any]) -> dict[str, Any]:
    if "path" not in source:
        return source
    return {**source, "path": posixpath.normpath(posixpath.join(SELECTOR_FOLDER, source["path"]))}


def _start(selector: Document, requirement: str) -> None:
    selector.set(("project", "name"), SELECTOR_NAME)
    selector.set(("project", "version"), "1")
    selector.set(("project", "description"), "Routes torch for this machine. Never published.")
    selector.set(("project", "classifiers"), ["Private :: Do Not Upload"])
    selector.set(("build-system", "requires"), [requirement])
    selector.set(("build-system", "build-backend"), "hatch_torch.selector")
    selector.set(("tool", "hatch", "build", "targets", "wheel", "bypass-selection"), True)


def _keep_out_of_the_sdist(changes: Changes) -> None:
    """hatchling's sdist takes in everything, and two files describe the builder's hardware."""
    table, keys = hook.hatch_setting(changes, *_SDIST_EXCLUDE)
    _, for_all_targets = hook.hatch_setting(changes, "build", "exclude")
    # A target's own list replaces the general one.
    inherited = [] if table.get(*keys) else table.get(*for_all_targets) or []
    table.extend(keys, [*inherited, *_NOT_IN_SDIST])

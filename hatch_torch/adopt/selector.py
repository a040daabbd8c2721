"""The layout with the hook in a sub-project, which a default dependency group pulls in."""

from __future__ import annotations

from hatch_torch.adopt import hook
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document
from hatch_torch.adopt.uv_tables import SOURCES, add_default_groups, remove_default_groups
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.model.needs import name_of
from hatch_torch.project import folder
from hatch_torch.project.layout import SELECTOR_FOLDER, SELECTOR_NAME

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

    members = [m for m in root.get(*_MEMBERS) or [] if m != SELECTOR_FOLDER and m.strip("./")]
    watched = ["pyproject.toml", "uv.lock", *adoption.project.requirements_file_names]
    watched += [f"{member.strip('/')}/pyproject.toml" for member in members]
    hook.add_to_build(selector, adoption.requirement, [f"../{name}" for name in watched])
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
    remove_default_groups(root, [SELECTOR_FOLDER])
    root.discard(_MEMBERS, lambda member: member == SELECTOR_FOLDER)
    root.delete((*SOURCES, SELECTOR_NAME))
    table, keys = hook.hatch_setting(changes, *_SDIST_EXCLUDE)
    table.discard(keys, lambda pattern: pattern in _NOT_IN_SDIST)
    changes.delete(_FILE)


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

"""The two layouts with the hook: in the project itself, or in a selector beside it."""

from __future__ import annotations

from typing import Any

from hatch_torch import checkout
from hatch_torch.adopt import transitive
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document, Keys
from hatch_torch.adopt.migrate import SOURCES
from hatch_torch.deliver import origin, source
from hatch_torch.project import SELECTOR_FOLDER, SELECTOR_NAME, Project
from hatch_torch.settings import VARIABLES
from hatch_torch.wheels import name_of

CACHE_KEYS = ("tool", "uv", "cache-keys")
DEFAULT_GROUPS = ("tool", "uv", "default-groups")
MEMBERS = ("tool", "uv", "workspace", "members")
SELECTOR_FILE = f"{SELECTOR_FOLDER}/pyproject.toml"

# Setting any key replaces uv's defaults, so those that matter are repeated.
_USUAL_KEYS = [{"file": "pyproject.toml"}, {"dir": "src"}]
_OUR_KEYS: list[dict[str, str]] = [
    {"dir": checkout.FOLDER},
    *({"file": f"{checkout.FOLDER}/{name}"} for name in checkout.WATCHED),
    {"file": "C:/Windows/System32/nvcuda.dll"},
    *({"env": name} for name in VARIABLES),
]
_SLOW_KEY = {"file": f"{checkout.FOLDER}/watch/*"}  # some projects have it, and it still works
_NOT_IN_SDIST = [f"/{SELECTOR_FOLDER}/{checkout.FOLDER}", "/uv.lock"]


def _hatch(changes: Changes, *keys: str) -> tuple[Document, Keys]:
    """Where a [tool.hatch] setting counts: hatch.toml replaces whole top-level tables."""
    if (changes.root / "hatch.toml").is_file():
        beside = changes.document("hatch.toml")
        if beside.get(keys[0]) is not None:
            return beside, keys
    return changes.document(), ("tool", "hatch", *keys)


def _add_to_build(document: Document, requirement: str, watched: list[str]) -> None:
    if not any(map(origin.is_ours, document.get("build-system", "requires") or [])):
        document.extend(("build-system", "requires"), [requirement])
    dynamic = document.get("project", "dynamic") or []
    if document.get("project", "dependencies") is None and "dependencies" not in dynamic:
        document.set(("project", "dependencies"), [])
    document.extend(("project", "dynamic"), ["dependencies"])
    usual = _USUAL_KEYS if document.get(*CACHE_KEYS) is None else _USUAL_KEYS[:1]
    document.extend(CACHE_KEYS, [*usual, *({"file": name} for name in watched), *_OUR_KEYS])
    document.revise(CACHE_KEYS, lambda x: None if x == _SLOW_KEY else x)
    document.set((*SOURCES, source.NAME), {"path": checkout.FOLDER, "package": False})


def _add_table(document: Document, keys: Keys, settings: dict[str, Any]) -> None:
    if document.get(*keys) is None:
        document.set(keys, {})
    for key, value in settings.items():
        if value and document.get(*keys, key) is None:
            document.set((*keys, key), value)


def add_hook(changes: Changes, project: Project, requirement: str, mirror: str | None) -> None:
    document = changes.document()
    beside = ["hatch.toml"] * (changes.root / "hatch.toml").is_file()
    _add_to_build(document, requirement, [*beside, *project.requirement_files, "uv.lock"])
    try:
        packages = transitive.packages(project, document.get("tool", "uv"))
    except transitive.Unresolved:
        packages = []
        changes.notes.append(
            "The dependencies could not be resolved from here. If one of them needs torch or "
            "torchvision, and you install with pip, name it in the hook's `packages` setting."
        )
    table, keys = _hatch(changes, "metadata", "hooks", "torch")
    _add_table(table, keys, {"index": mirror})
    have = {_bare(entry) for entry in table.get(*keys, "packages") or []}
    if new := [entry for entry in packages if _bare(entry) not in have]:
        table.extend((*keys, "packages"), new)
    _add_table(*_hatch(changes, "build", "hooks", "torch"), {})


def _bare(entry: str) -> tuple[str, str]:
    return name_of(entry), entry.partition(";")[2].strip()


def remove_hook(changes: Changes) -> None:
    document = changes.document()
    for kind in ("metadata", "build"):
        table, keys = _hatch(changes, kind, "hooks", "torch")
        table.delete(keys)
    document.revise(("build-system", "requires"), lambda x: None if origin.is_ours(x) else x)
    if document.get("project", "dependencies") is not None:
        document.revise(("project", "dynamic"), lambda x: None if x == "dependencies" else x)
    document.delete((*SOURCES, source.NAME))
    ours = (*_OUR_KEYS, _SLOW_KEY, {"file": "uv.lock"})
    document.revise(CACHE_KEYS, lambda x: None if x in ours else x)
    if document.get(*CACHE_KEYS) == _USUAL_KEYS:
        document.delete(CACHE_KEYS)


def add_default_groups(document: Document, groups: list[str]) -> None:
    """Naming any default group replaces uv's implicit `dev`, which must then exist."""
    if document.get(*DEFAULT_GROUPS) is None:
        legacy = document.get("tool", "uv", "dev-dependencies") is not None
        if document.get("dependency-groups", "dev") is None and not legacy:
            document.set(("dependency-groups", "dev"), [])
        groups = ["dev", *groups]
    if document.get(*DEFAULT_GROUPS) != "all":
        document.extend(DEFAULT_GROUPS, groups)


def remove_default_groups(document: Document, groups: list[str]) -> None:
    for group in groups:
        document.delete(("dependency-groups", group))
    document.revise(DEFAULT_GROUPS, lambda x: None if x in groups else x, keep_empty=True)
    if document.get(*DEFAULT_GROUPS) == ["dev"]:
        document.delete(DEFAULT_GROUPS)
        if document.get("dependency-groups", "dev") == []:
            document.delete(("dependency-groups", "dev"))


def _limits_on_torch(project: Project, root: Document) -> list[str]:
    """uv finds the members by itself, but the backend must have a release that others accept."""
    try:
        found = transitive.packages(project, root.get("tool", "uv") or {})
    except transitive.Unresolved:
        return []
    return [entry for entry in found if _bare(entry) == ("torch", "") and entry != "torch"]


def add_selector(changes: Changes, project: Project, requirement: str, mirror: str | None) -> None:
    selector, root = changes.document(SELECTOR_FILE), changes.document()
    if not selector.data:
        selector.set(("project", "name"), SELECTOR_NAME)
        selector.set(("project", "version"), "1")
        selector.set(("project", "description"), "Routes torch for this machine. Never published.")
        selector.set(("project", "classifiers"), ["Private :: Do Not Upload"])
        selector.set(("build-system", "requires"), [requirement])
        selector.set(("build-system", "build-backend"), "hatch_torch.selector")
        selector.set(("tool", "hatch", "build", "targets", "wheel", "bypass-selection"), True)
    members = [m for m in root.get(*MEMBERS) or [] if m != SELECTOR_FOLDER and m.strip("./")]
    watched = ["pyproject.toml", "uv.lock", *project.requirement_files]
    watched += [f"{member.strip('/')}/pyproject.toml" for member in members]
    _add_to_build(selector, requirement, [f"../{name}" for name in watched])
    settings = {"index": mirror, "packages": _limits_on_torch(project, root)}
    _add_table(selector, ("tool", "hatch", "metadata", "hooks", "torch"), settings)
    _add_table(selector, ("tool", "hatch", "build", "hooks", "torch"), {})

    root.extend(("dependency-groups", SELECTOR_FOLDER), [SELECTOR_NAME])
    add_default_groups(root, [SELECTOR_FOLDER])
    root.extend(MEMBERS, [SELECTOR_FOLDER])
    root.set((*SOURCES, SELECTOR_NAME), {"workspace": True})
    if root.get("build-system", "build-backend") == "hatchling.build":
        # Its sdist takes in everything, and these two describe the builder's hardware.
        table, keys = _hatch(changes, "build", "targets", "sdist", "exclude")
        inherited = [] if table.get(*keys) else table.get(*keys[:-3], "exclude") or []
        table.extend(keys, [*inherited, *_NOT_IN_SDIST])


def remove_selector(changes: Changes) -> None:
    root = changes.document()
    remove_default_groups(root, [SELECTOR_FOLDER])
    root.revise(MEMBERS, lambda x: None if x == SELECTOR_FOLDER else x)
    root.delete((*SOURCES, SELECTOR_NAME))
    table, keys = _hatch(changes, "build", "targets", "sdist", "exclude")
    table.revise(keys, lambda x: None if x in _NOT_IN_SDIST else x)
    changes.delete(SELECTOR_FILE)

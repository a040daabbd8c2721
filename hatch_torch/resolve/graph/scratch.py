"""A copy of a workspace as it would be without hatch-torch, for uv to lock.

Each member is static and unpackaged there, so locking it calls no hook.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import tomlkit

from hatch_torch.catalog.stack import STACK
from hatch_torch.model.needs import name_of
from hatch_torch.model.versions import without_local
from hatch_torch.project.layout import OWN_NAMES, SELECTOR_NAME
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project, is_users_own

# These are about installing or building the project itself, or are written anew below.
_NOT_COPIED = ("workspace", "cache-keys", "default-groups", "package", "managed", "build-backend")
_FILES_COPIED = ("uv.toml", ".python-version")


def write_workspace(
    folder: Path, project: Project, *, constraints: list[str], stubbed: Collection[str]
) -> None:
    """`stubbed` packages become empty ones, since the default index cannot be asked for them."""
    top, *others = [member for member in project.family if member.name != SELECTOR_NAME]
    members = {f"members/{number}": member for number, member in enumerate(others)}
    for place, member in members.items():
        _write(folder / place, _with_the_stack_last(_without_us(member), folder / place))

    root = _with_the_stack_last(_without_us(top), folder)
    uv = root["tool"]["uv"]
    uv["workspace"] = {"members": list(members)}
    uv["constraint-dependencies"] = [*uv.get("constraint-dependencies", []), *constraints]
    for name in stubbed:
        uv["sources"][name] = _write_stub(folder, name)
        uv["override-dependencies"] = [*uv.get("override-dependencies", []), name]
    _write(folder, root)
    for name in _FILES_COPIED:
        if (top.root / name).is_file():
            shutil.copy(top.root / name, folder)


def write_preferences(folder: Path, lock: Lock, *, routed: Collection[str]) -> None:
    """A lock with no edges, from which uv takes the versions to keep.

    The stack and each `routed` package count as the default index's.
    """
    packages = []
    for entry in lock.packages:
        name, source = entry["name"], entry.get("source", {})
        if "version" not in entry or not {"registry", "git"} & set(source):
            continue
        kept = {key: entry[key] for key in ("name", "version", "source")}
        if (name in STACK or name in routed) and lock.default_registry:
            kept["version"] = without_local(entry["version"])
            kept["source"] = {"registry": lock.default_registry}
        if kept not in packages:
            packages.append(kept)
    if packages:
        text = tomlkit.dumps({**lock.header, "package": packages})
        (folder / "uv.lock").write_text(text, encoding="utf-8")


def _write(folder: Path, pyproject: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(tomlkit.dumps(pyproject), encoding="utf-8")


def _write_stub(folder: Path, name: str, dependencies: Iterable[str] = ()) -> dict[str, str]:
    """Returns its source."""
    table = {"name": name, "version": "0", "dependencies": list(dependencies)}
    _write(folder / "stubs" / name, {"project": table, "tool": {"uv": {"package": False}}})
    return {"path": f"stubs/{name}"}


def _with_the_stack_last(pyproject: dict[str, Any], folder: Path) -> dict[str, Any]:
    """One level down, uv meets the stack late, and fits it to the others and not them to it."""
    table, sources = pyproject.get("project", {}), pyproject["tool"]["uv"]["sources"]
    movable = set(STACK) - set(map(name_of, sources))
    if moved := [line for line in table.get("dependencies", ()) if name_of(line) in movable]:
        name = stack_holder(table["name"])
        sources[name] = _write_stub(folder, name, moved)
        table["dependencies"] = [*(x for x in table["dependencies"] if x not in moved), name]
    return pyproject


def stack_holder(member: str) -> str:
    return f"{member}-torch-stack"


def _lines(lines: Iterable[Any]) -> list[Any]:
    own = filter(is_users_own, lines)
    return [without_local(line) if name_of(line) in STACK else line for line in own]


def _without_us(project: Project) -> dict[str, Any]:
    groups = project.get("dependency-groups") or {}
    pyproject: dict[str, Any] = {
        "dependency-groups": {name: _lines(lines) for name, lines in groups.items()},
        "tool": {"uv": _uv_table(project)},
    }
    if project.get("project") is not None:
        extras = project.get("project", "optional-dependencies") or {}
        pyproject["project"] = {
            "name": project.name,
            "version": project.get("project", "version") or "0",
            "dependencies": _lines(project.dependencies),
            "optional-dependencies": {name: _lines(lines) for name, lines in extras.items()},
        }
        if python := project.get("project", "requires-python"):
            pyproject["project"]["requires-python"] = python
    return pyproject


def _uv_table(project: Project) -> dict[str, Any]:
    original = project.get("tool", "uv") or {}
    table = {key: value for key, value in original.items() if key not in _NOT_COPIED}
    table["package"] = False

    table["sources"] = {}
    for name, value in original.get("sources", {}).items():
        sources = value if isinstance(value, list) else [value]
        sources = [s for s in sources if s.get("group") not in project.routing_groups]
        if sources and name_of(name) not in OWN_NAMES:
            table["sources"][name] = [_moved(source, project) for source in sources]
    if project.routing_groups:  # a plain shared lock wrote these
        table.pop("environments", None)
        table["conflicts"] = [
            conflict
            for conflict in original.get("conflicts", [])
            if not any(item.get("group") in project.routing_groups for item in conflict)
        ]

    def absolute(place: str) -> str:
        return place if "://" in place else os.path.join(project.root, place)

    table["index"] = [{**i, "url": absolute(i.get("url", ""))} for i in original.get("index", [])]
    if "find-links" in original:
        table["find-links"] = list(map(absolute, original["find-links"]))
    if "cache-dir" in original:
        table["cache-dir"] = absolute(original["cache-dir"])
    return table


def _moved(source: dict[str, Any], project: Project) -> dict[str, Any]:
    if "path" not in source:
        return source
    path = (project.root / source["path"]).resolve()
    if any(path == member.root.resolve() for member in project.family):
        # uv would build the real one, and wait for the very build that is asking.
        others = {k: v for k, v in source.items() if k not in ("path", "editable", "package")}
        return {**others, "workspace": True}
    return {**source, "path": str(path)}

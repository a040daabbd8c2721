"""A copy of a workspace as it would be without hatch-torch, for uv to lock.

A member is static and unpackaged there wherever it can be, so that locking builds nothing.
"""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import read_toml
from hatch_torch.catalog.stack import STACK
from hatch_torch.model.needs import name_of
from hatch_torch.model.routes import Index
from hatch_torch.model.versions import without_local
from hatch_torch.project.layout import MEMBER
from hatch_torch.project.project import Project
from hatch_torch.project.uv_config import settings_from_above, with_absolute_paths

Table = dict[str, Any]
Routes = Mapping[str, Mapping[str, Index]]  # by a package's name, an index for each marker

# These are about installing or building the project itself, or are written anew below.
_NOT_COPIED = ("workspace", "cache-keys", "default-groups", "package", "managed", "build-backend")
# High, since a package that requires a member of the workspace will set only a lower bound.
_ANY_VERSION = "9999"


def write_workspace(
    folder: Path,
    project: Project,
    *,
    constraints: Sequence[str] = (),
    stubbed: Collection[str] = (),
    routes: Routes | None = None,
    stack_last: bool = False,
) -> None:
    """Write the copy into `folder`.

    `stubbed` packages become empty ones, since the default index cannot be asked for them.
    `stack_last` has uv fit the stack to the other packages, and not them to it.
    """
    top, *others = project.family
    places = {f"members/{number}": member for number, member in enumerate(others)}
    for place, member in places.items():
        write_pyproject(folder / place, _copy(member, folder / place, stack_last=stack_last))

    root = _copy(top, folder, stack_last=stack_last)
    uv = root["tool"]["uv"]
    uv["workspace"] = {"members": list(places)}
    uv["constraint-dependencies"] = [*uv.get("constraint-dependencies", []), *constraints]
    for name in stubbed:
        uv["sources"][name] = _write_stub(folder, name)
        uv["override-dependencies"] = [*uv.get("override-dependencies", []), name]
    _add_routes(uv, routes or {})
    write_pyproject(folder, root)
    copy_configuration_files(top, folder)


def write_pyproject(folder: Path, pyproject: Table) -> None:
    """Write pyproject.toml into `folder`, creating the folder if needed."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(tomlkit.dumps(pyproject), encoding="utf-8")


def uv_table(project: Project) -> Table:
    """Return the project's [tool.uv], with paths that mean the same from any folder."""
    table = project.get("tool", "uv") or {}
    return _movable({key: table[key] for key in table if key not in _NOT_COPIED}, project.root)


def copy_configuration_files(project: Project, folder: Path) -> None:
    """Copy the files other than pyproject.toml that uv reads for this project."""
    if (project.root / "uv.toml").is_file():
        table = _movable(read_toml(project.root / "uv.toml"), project.root)
        (folder / "uv.toml").write_text(tomlkit.dumps(table), encoding="utf-8")
    elif project.get("tool", "uv") is None and (above := settings_from_above(project.root)):
        (folder / "uv.toml").write_text(tomlkit.dumps(above), encoding="utf-8")
    if (project.root / ".python-version").is_file():
        shutil.copy(project.root / ".python-version", folder)


def _movable(table: Table, root: Path) -> Table:
    table = with_absolute_paths(table, root)
    if "cache-dir" in table:
        table["cache-dir"] = str(root / table["cache-dir"])
    return table


def _add_routes(uv: Table, routes: Routes) -> None:
    names: dict[Index, str] = {}
    for package, by_marker in routes.items():
        sources = uv["sources"][package] = []
        for marker, index in by_marker.items():
            source = {"index": names.setdefault(index, f"hatch-torch-{len(names)}")}
            sources.append({**source, "marker": marker} if marker else source)
        # A source applies only to a package that the root names, and a constraint does that.
        uv["constraint-dependencies"].append(package)
    uv["index"] = [*uv.get("index", []), *(index.as_table(name) for index, name in names.items())]


def _write_stub(folder: Path, name: str, dependencies: Iterable[str] = ()) -> dict[str, str]:
    """Write an empty package, and return its source."""
    table = {"name": name, "version": "0", "dependencies": list(dependencies)}
    write_pyproject(folder / "stubs" / name, {"project": table, "tool": {"uv": {"package": False}}})
    return {"path": f"stubs/{name}"}


def stack_holder(member: str) -> str:
    """Return the name of the stub package that holds a member's requirements on the stack."""
    return f"{member}-torch-stack"


def _move_the_stack_down(pyproject: Table, folder: Path) -> None:
    """Move the requirements on the stack into a stub, so that uv resolves them after the others."""
    table, sources = pyproject.get("project", {}), pyproject["tool"]["uv"]["sources"]
    movable = set(STACK) - set(map(name_of, sources))
    if moved := [line for line in table.get("dependencies", ()) if name_of(line) in movable]:
        name = stack_holder(table["name"])
        sources[name] = _write_stub(folder, name, moved)
        table["dependencies"] = [*(x for x in table["dependencies"] if x not in moved), name]


def _lines(lines: Iterable[Any]) -> list[Any]:
    own = (line for line in lines if name_of(line) != MEMBER)
    return [without_local(line) if name_of(line) in STACK else line for line in own]


def _copy(member: Project, folder: Path, *, stack_last: bool) -> Table:
    uv = uv_table(member)
    uv["sources"] = {}
    for name, value in (member.get("tool", "uv", "sources") or {}).items():
        if name_of(name) != MEMBER:
            sources = value if isinstance(value, list) else [value]
            uv["sources"][name] = [_moved(source, member) for source in sources]
    groups = member.get("dependency-groups") or {}
    pyproject: Table = {
        "dependency-groups": {name: _lines(lines) for name, lines in groups.items()},
        "tool": {"uv": uv},
    }
    if member.needs_a_build_for_its_requirements:
        _link_sources(member, folder)
        tools = {**(member.get("tool") or {}), "uv": uv}
        return {**member.data, **pyproject, "tool": tools}

    uv["package"] = False
    if member.get("project") is not None:
        extras = member.get("project", "optional-dependencies") or {}
        pyproject["project"] = {
            "name": member.name,
            "version": member.get("project", "version") or _ANY_VERSION,
            "dependencies": _lines(member.dependencies),
            "optional-dependencies": {name: _lines(lines) for name, lines in extras.items()},
        }
        if python := member.get("project", "requires-python"):
            pyproject["project"]["requires-python"] = python
    if stack_last:
        _move_the_stack_down(pyproject, folder)
    return pyproject


def _link_sources(member: Project, folder: Path) -> None:
    """Let a member's build backend run in the copy, where it computes the requirements."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = ("pyproject.toml", "uv.lock", "uv.toml", ".python-version", "members", "stubs", MEMBER)
    try:
        for path in member.root.iterdir():
            if path.name not in (*ours, ".venv") and not path.name.endswith(".egg-info"):
                (folder / path.name).symlink_to(path, target_is_directory=path.is_dir())
    except OSError as error:
        raise HatchTorchError(
            f"The requirements of {member.name} are computed by its build, and a copy of it cannot "
            f"be linked ({error.strerror}). List them in [project], or allow symbolic links."
        ) from None


def _moved(source: Table, project: Project) -> Table:
    """Rewrite a source that has a path, so that it works from the copy."""
    if "path" not in source:
        return source
    path = (project.root / source["path"]).resolve()
    if any(path == member.root.resolve() for member in project.family):
        # uv would build the real one, and wait for the very build that is asking.
        others = {k: v for k, v in source.items() if k not in ("path", "editable", "package")}
        return {**others, "workspace": True}
    return {**source, "path": str(path)}

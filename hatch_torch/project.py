"""A project on disk: where its hook and lock are, and what it asks of the torch stack."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from hatch_torch import catalog, settings
from hatch_torch.errors import HatchTorchError
from hatch_torch.files import dig, read_text, read_toml
from hatch_torch.machine import Machine
from hatch_torch.markers import NEVER, environment
from hatch_torch.versions import allows, both, release, without_local, witness
from hatch_torch.wheels import normalized

# uv walks a workspace in name order, and must meet the routes before anyone asks for torch.
SELECTOR_NAME = "0-torch-selector"
SELECTOR_FOLDER = "torch-selector"
_KINDS: dict[type, str] = {dict: "a table", list: "an array", str: "a string"}
_SHAPES: dict[str, type] = {
    "project": dict,
    "project.dependencies": list,
    "project.dynamic": list,
    "project.optional-dependencies": dict,
    "project.requires-python": str,
    "dependency-groups": dict,
    "build-system": dict,
    "tool": dict,
    "tool.hatch": dict,
    "tool.hatch-torch": dict,
    "tool.uv": dict,
    "tool.uv.index": list,
    "tool.uv.sources": dict,
    "tool.uv.workspace": dict,
}


class Need(NamedTuple):
    """One requirement on a member of the torch stack."""

    name: str
    spec: str
    marker: str
    extra: str | None  # the extra that holds it
    installs: bool  # False for dependency groups and constraints, which pip never sees
    hint: bool = False  # from the `packages` setting

    @property
    def condition(self) -> str:
        """The marker as it stands in a wheel's metadata."""
        if not self.extra or "extra ==" in self.marker:
            return self.marker
        extra = f"extra == '{normalized(self.extra)}'"
        return f"({self.marker}) and {extra}" if self.marker else extra

    def applies(self, machine: Machine) -> bool:
        values = {**environment(machine.platform, machine.python), "extra": self.extra or ""}
        return not self.marker or Marker(self.marker).evaluate(values)


def parse_needs(
    lines: Any, extra: str | None = None, *, installs: bool = True, hint: bool = False
) -> Iterator[Need]:
    for line in lines or ():
        if not isinstance(line, str) or not line.strip().lower().startswith("torch"):
            continue
        if NEVER in line:  # a shared lock's route, which is ours and not the project's
            continue
        try:
            requirement = Requirement(line)
        except InvalidRequirement as error:
            raise HatchTorchError(f"A requirement is invalid: {error}") from None
        name, marker = requirement.name.lower(), str(requirement.marker or "")
        if name not in catalog.STACK:
            continue
        if requirement.url:
            raise HatchTorchError(
                f"The project pins {name} to a URL, which leaves hatch-torch nothing to choose. "
                f"Require `{name}` by name, or set HATCH_TORCH_BACKEND=none."
            )
        named = re.search(r"""extra == ["']([^"']+)["']""", marker)
        spec = without_local(str(requirement.specifier))
        yield Need(name, spec, marker, named[1] if named else extra, installs, hint)


def requirement_lines(path: Path) -> list[str]:
    """A requirements file without its comments, options and hashes."""
    lines = (re.sub(r"(^|\s)(#|--).*|\\$", "", x).strip() for x in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("-")]


def specs(needs: Iterable[Need]) -> tuple[str, tuple[tuple[str, str], ...]]:
    """torch's specifier and the companions', with all of `needs` in force."""
    merged: dict[str, str] = {}
    for need in needs:
        wider = both(merged.get(need.name, ""), need.spec)
        if witness(wider) or need.name not in merged:  # conflicting extras: the first one counts
            merged[need.name] = wider
    return merged.pop("torch", ""), tuple(sorted(merged.items()))


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = read_toml(root / "pyproject.toml")
        for key, shape in _SHAPES.items():
            self._require(key.split("."), shape)
        for table in (["project", "optional-dependencies"], ["dependency-groups"]):
            for name in dig(self.data, *table) or ():
                self._require([*table, name], list)

    def _require(self, keys: list[str], shape: type) -> None:
        if not isinstance(dig(self.data, *keys), shape | None):
            path = self.root / "pyproject.toml"
            raise HatchTorchError(f"{'.'.join(keys)} in {path} must be {_KINDS[shape]}. Fix it.")

    @property
    def is_selector(self) -> bool:
        return bool(dig(self.data, "project", "name") == SELECTOR_NAME)

    @cached_property
    def hatch(self) -> dict[str, Any]:
        """hatch.toml replaces whole top-level tables of [tool.hatch]."""
        beside = self.root / "hatch.toml"
        table = dig(self.data, "tool", "hatch") or {}
        return {**table, **(read_toml(beside) if beside.is_file() else {})}

    @property
    def table(self) -> Any:
        return dig(self.hatch, "metadata", "hooks", "torch")

    @property
    def requirement_files(self) -> list[str]:
        """The files from which the build backend reads the dependencies."""
        plugin = dig(self.hatch, "metadata", "hooks", "requirements_txt") or {}
        setuptools = dig(self.data, "tool", "setuptools", "dynamic", "dependencies", "file")
        names = plugin.get("files") or plugin.get("filename") or setuptools or []
        return [names] if isinstance(names, str) else names

    @property
    def dependencies(self) -> list[str]:
        lines = list(dig(self.data, "project", "dependencies") or [])
        for name in self.requirement_files:
            lines += requirement_lines(self.root / name)
        return lines

    @property
    def extras(self) -> dict[str, list[str]]:
        """Each with the lines of the extras that it includes, as hatchling writes them out."""
        table = dig(self.data, "project", "optional-dependencies") or {}
        by_name = {normalized(extra): lines for extra, lines in table.items()}
        own = normalized(str(dig(self.data, "project", "name")))

        def expanded(extra: str, seen: set[str]) -> Iterator[str]:
            seen.add(extra)
            for line in by_name.get(extra, ()):
                found = re.match(r"\s*([\w.-]+)\s*\[(.*?)\]", str(line))
                if not found or normalized(found[1]) != own:
                    yield line
                    continue
                for other in map(normalized, found[2].replace(",", " ").split()):
                    yield from () if other in seen else expanded(other, seen)

        return {extra: list(expanded(normalized(extra), set())) for extra in table}

    @cached_property
    def member_folders(self) -> list[Path]:
        workspace = dig(self.data, "tool", "uv", "workspace") or {}

        def matches(key: str) -> set[Path]:
            patterns = [p for p in workspace.get(key, []) if p.strip("./")]
            return {path for pattern in patterns for path in self.root.glob(pattern)}

        folders = sorted(matches("members") - matches("exclude"))
        return [folder for folder in folders if (folder / "pyproject.toml").is_file()]

    @cached_property
    def workspace(self) -> Project:
        """The project beside which uv.lock lies."""
        if not dig(self.data, "tool", "uv", "workspace"):
            for folder in self.root.parents:
                if (folder / "pyproject.toml").is_file():
                    parent = Project(folder)
                    return parent if self.root in parent.member_folders else self
        return self

    @cached_property
    def family(self) -> list[Project]:
        """Every project that shares this one's lock."""
        top = self.workspace
        return [top, *(self if f == self.root else Project(f) for f in top.member_folders)]

    @property
    def inputs(self) -> list[str]:
        """Glob patterns for every file that the family is read from."""
        top = self.workspace
        members = dig(top.data, "tool", "uv", "workspace", "members") or []
        paths = [top.root / "uv.lock", *(up / "pyproject.toml" for up in self.root.parents)]
        for project in self.family:
            names = ("pyproject.toml", "hatch.toml", *project.requirement_files)
            paths += [project.root / name for name in names]
        patterns = [f"{glob.escape(str(top.root))}/{member}/pyproject.toml" for member in members]
        return [*patterns, *(glob.escape(str(path)) for path in paths)]

    def own_needs(self) -> list[Need]:
        needs = list(parse_needs(self.dependencies))
        for extra, lines in self.extras.items():
            needs += parse_needs(lines, extra)
        uv = dig(self.data, "tool", "uv") or {}
        for group in (
            *self.data.get("dependency-groups", {}).values(),
            uv.get("dev-dependencies"),
            uv.get("constraint-dependencies"),
        ):
            needs += parse_needs(group, installs=False)
        return needs

    def needs(self, packages: Iterable[str] = ()) -> list[Need]:
        """This project's requirements on the stack, then the rest of its workspace's."""
        others = [p for p in self.family if p is not self]
        return [
            *self.own_needs(),
            *parse_needs(packages, hint=True),
            *(need._replace(installs=False) for p in others for need in p.own_needs()),
        ]

    @property
    def default_index(self) -> str | None:
        """uv's default index, if it is named here, is the only one, and has no credentials."""
        indexes = [i for i in dig(self.data, "tool", "uv", "index") or [] if not i.get("explicit")]
        named = [os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
        url = next(filter(None, [*named, *(i.get("url") for i in indexes if i.get("default"))]), "")
        more = any(map(os.environ.get, ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")))
        alone = not more and all(index.get("default") for index in indexes)
        return url.rstrip("/") if alone and re.fullmatch(r"(https?|file)://[^@?]+", url) else None

    @property
    def requires_python(self) -> str:
        return both(*(dig(p.data, "project", "requires-python") or "" for p in self.family))

    def pythons(self, own: int, newest: int = 0) -> range:
        """The minor versions that the lock serves. The last stands for all later ones too."""
        spec = self.requires_python
        floors = [
            (*release(part), 0)[1]
            for part in spec.split(",")
            if part.startswith((">", "==", "~=")) and release(part)[0] == 3
        ]
        later = range(own, max(newest, catalog.newest_python()) + 1)
        top = max((minor for minor in later if allows(spec, f"3.{minor}.0")), default=own)
        return range(min(own, max(floors, default=own)), top + 1)

    def settings(self, *, offline: bool = False) -> settings.Settings:
        shared = dig(self.data, "tool", "hatch-torch") or {}
        table = self.table or {key: value for key, value in shared.items() if key == "index"}
        return settings.load(str(self.root), table, offline=offline)

    @property
    def has_shared_lock(self) -> bool:
        return dig(self.data, "tool", "hatch-torch") is not None


def holding_the_hook(folder: str) -> Project:
    """The project whose settings count in `folder`: the selector, if its workspace has one."""
    project = Project(Path(folder))
    if project.table is not None:
        return project
    top = project.workspace
    return next((p for p in project.family if p.table is not None), top)

"""Reading the routes, and the builds they led to, back from uv.lock."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker

from hatch_torch import catalog, markers
from hatch_torch.backends import from_local, in_url
from hatch_torch.catalog import Build
from hatch_torch.confirm import as_listed
from hatch_torch.deliver import source
from hatch_torch.deliver.routes import Line, Routes
from hatch_torch.errors import HatchTorchError
from hatch_torch.files import dig, parse_toml, read_text
from hatch_torch.machine import Machine
from hatch_torch.versions import both, release
from hatch_torch.wheels import File, parse_file

_COMPARE = {">=": operator.ge, "<": operator.lt, "==": operator.eq}
_PYTHON_TERM = re.compile(r"python_(?:full_)?version (>=|<|==) '3\.(\d+)")


class Locked(NamedTuple):
    version: str  # with its local part
    registry: str
    files: tuple[File, ...]

    @property
    def public(self) -> str:
        return self.version.partition("+")[0]

    def backend(self, index: str | None) -> str | None:
        """None when only the catalog's PyPI rows can tell."""
        local = from_local(self.version.partition("+")[2])
        return local or (index and (in_url(index) or "cpu")) or None

    def build(self, machine: Machine, index: str | None) -> Build | None:
        backend = self.backend(index) if machine.os != "macos" else None
        known = catalog.builds_for(machine.platform, machine.python, pypi=not backend)
        build = catalog.describe(release(self.version), backend, known)
        return build and as_listed(build._replace(pypi=not index), self.files, machine)


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            data = parse_toml(read_text(path)) if path.is_file() else {}
        except ValueError:  # a merge conflict, say; uv reports that itself
            data = {}
        self._packages: list[dict[str, Any]] = data.get("package", [])
        ours: dict[str, Any] = next((p for p in self._packages if p.get("name") == source.NAME), {})
        self.version: str | None = ours.get("version")
        self._lines: list[dict[str, Any]] = dig(ours, "metadata", "requires-dist") or []
        if release(self.version or "") > (source.FORMAT,):
            raise HatchTorchError(f"{path} was written by a newer hatch-torch. Upgrade it.")

    @property
    def newest_python(self) -> int:
        terms = (t for line in self._lines for t in _PYTHON_TERM.findall(line.get("marker", "")))
        return max((int(minor) + (sign == "==") for sign, minor in terms), default=0)

    def routes(self, pythons: range) -> Routes:
        cells: dict[tuple[str, int], dict[str, Line]] = {}
        for entry in self._lines:
            name, marker = entry["name"], entry.get("marker", "")
            platform, terms = markers.platform_in(marker), _PYTHON_TERM.findall(marker)
            line = Line(
                name,
                both(entry.get("specifier", "")),
                entry.get("index"),
                tuple(entry.get("extras", ())),
                "extra ==" in marker and name not in catalog.STACK,
            )
            for minor in pythons:
                if platform and all(_COMPARE[sign](minor, int(bound)) for sign, bound in terms):
                    cell = cells.setdefault((platform, minor), {})
                    if line.with_torch or name not in cell:
                        cell[name] = line
        return {key: tuple(sorted(lines.values())) for key, lines in cells.items()}

    def find(
        self, name: str, platform: str, python: str, index: str | None = None
    ) -> Locked | None:
        """The version that a platform gets; from `index`, if that is given."""
        values = markers.environment(platform, python)
        found = [
            self._locked(package)
            for package in self._packages
            if package.get("name") == name and dig(package, "source", "registry")
            if any(Marker(m).evaluate(values) for m in package.get("resolution-markers", []))
            or "resolution-markers" not in package
        ]
        if index and not index.startswith("file:"):
            found = [one for one in found if one.registry.rstrip("/") == index.rstrip("/")]
        return found[0] if found else None

    def _locked(self, package: dict[str, Any]) -> Locked:
        registry = package["source"]["registry"]
        files = []
        for entry in (*package.get("wheels", ()), package.get("sdist", {})):
            path = entry.get("path") and (self.path.parent / registry / entry["path"]).resolve()
            url = path.as_uri() if path else entry.get("url", "")
            kind, _, digest = entry.get("hash", "").partition(":")
            files.append(parse_file(url, digest if kind == "sha256" else ""))
        return Locked(package["version"], registry, tuple(filter(None, files)))

    def is_needed(self, name: str) -> bool:
        """Whether anything but the generated package depends on it."""
        return any(
            dependency.get("name") == name
            for package in self._packages
            if package.get("name") != source.NAME
            for group in (
                package.get("dependencies", []),
                *package.get("optional-dependencies", {}).values(),
                *package.get("dev-dependencies", {}).values(),
            )
            for dependency in group
        )

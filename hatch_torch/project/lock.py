"""Reading the routes, and the builds that they led to, back from uv.lock."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import dig, parse_toml, read_text
from hatch_torch.catalog.builds import Build, builds_for, describe
from hatch_torch.catalog.stack import STACK
from hatch_torch.index.wheels import File, as_listed, parse_file
from hatch_torch.model import markers
from hatch_torch.model.backends import from_local, in_url
from hatch_torch.model.machine import Machine
from hatch_torch.model.routes import Index, Route, RoutedPackage, Routes, Slot
from hatch_torch.model.versions import intersect, numbers, release, without_local
from hatch_torch.project.layout import HARDWARE_EXTRA, ROUTES_FORMAT, ROUTES_PACKAGE, UNROUTED_EXTRA
from hatch_torch.project.variants import Variant

# How uv writes the terms on Python that `segments` makes.
_PYTHON_TERM = re.compile(r"python_(?:full_)?version (>=|<|==) '3\.(\d+)")
_HEADER = ("version", "revision", "requires-python", "options")
_COMPARE = {">=": operator.ge, "<": operator.lt, "==": operator.eq}


@dataclass(frozen=True)
class LockedPackage:
    version: str  # with its local part
    files: tuple[File, ...]
    index: Index | None  # the one that it was looked up under; None for the default index

    @property
    def public(self) -> str:
        return self.version.partition("+")[0]

    @property
    def backend(self) -> str | None:
        """None when only the catalog's PyPI rows can tell."""
        if local := self.version.partition("+")[2]:
            return from_local(local)
        return (in_url(self.index.url) or "cpu") if self.index else None

    def as_build(self, machine: Machine) -> Build | None:
        """For torch: the catalog's row, with the Pythons that the lock has wheels for."""
        backend = None if machine.os == "macos" else self.backend
        known = builds_for(machine.platform, machine.python, pypi=not backend)
        build = describe(release(self.version), backend, known)
        if build is None:
            return None
        return as_listed(build._replace(pypi=not self.index), self.files, machine)


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            data = parse_toml(read_text(path)) if path.is_file() else {}
        except ValueError:  # a merge conflict, say; uv reports that itself
            data = {}
        self.header = {key: data[key] for key in _HEADER if key in data}
        self._manifest: dict[str, Any] = data.get("manifest", {})
        self.packages: list[dict[str, Any]] = data.get("package", [])
        ours = next((p for p in self.packages if p.get("name") == ROUTES_PACKAGE), None)
        self.routes_version: str | None = dig(ours, "version")
        self._route_entries: list[dict[str, Any]] = dig(ours, "metadata", "requires-dist") or []
        if numbers(self.routes_version or "") > (ROUTES_FORMAT,):
            raise HatchTorchError(f"{path} was written by a newer hatch-torch. Upgrade it.")

    @property
    def newest_python(self) -> int:
        """The newest minor version that has a route of its own."""
        minors = [0]
        for entry in self._route_entries:
            for sign, minor in _PYTHON_TERM.findall(entry.get("marker", "")):
                minors.append(int(minor) + 1 if sign == "==" else int(minor))
        return max(minors)

    @property
    def routed_names(self) -> set[str]:
        return {entry["name"] for entry in self._route_entries if "index" in entry}

    @property
    def sets_unrouted_apart(self) -> bool:
        """Locks of older releases do not."""
        lists = (dig(package, "metadata", "requires-dist") or () for package in self.packages)
        ours = (entry for found in lists for entry in found if entry["name"] == ROUTES_PACKAGE)
        return any(UNROUTED_EXTRA in entry.get("extras", ()) for entry in ours)

    @cached_property
    def default_registry(self) -> str | None:
        """A lock does not say which is the default, so take the one that has the most names."""
        pairs = {(dig(p, "source", "registry"), p["name"]) for p in self.packages}
        counts = Counter(registry for registry, _ in pairs if registry)
        # A backend's index can hold more names than a small project has elsewhere.
        return max(sorted(counts), key=lambda url: (not in_url(url), counts[url]), default=None)

    def has_from_default_index(self, name: str) -> bool:
        registries = (dig(p, "source", "registry") for p in self.packages if p["name"] == name)
        return self.default_registry is not None and self.default_registry in registries

    @property
    def public_versions(self) -> dict[str, str]:
        return {p["name"]: without_local(p["version"]) for p in self.packages if "version" in p}

    @property
    def rootless_requirements(self) -> list[dict[str, Any]]:
        """The dependency groups of a workspace's root that is no project."""
        groups = self._manifest.get("dependency-groups", {})
        return [requirement for group in groups.values() for requirement in group]

    def routes(self, pythons: range) -> Routes:
        entries: dict[Slot, dict[str, list[dict[str, Any]]]] = {}
        for entry in self._route_entries:
            for slot in _slots_in(entry.get("marker", ""), pythons):
                entries.setdefault(slot, {}).setdefault(entry["name"], []).append(entry)
        return {slot: Route.of(map(_routed, found.values())) for slot, found in entries.items()}

    def find(self, name: str, slot: Slot, index: Index | None = None) -> LockedPackage | None:
        """The version that a platform and Python get; from `index`, if that is given."""
        return next(self.find_all(name, slot, index), None)

    def find_all(
        self, name: str, slot: Slot, index: Index | None = None
    ) -> Iterator[LockedPackage]:
        for package in self.packages:
            registry = dig(package, "source", "registry")
            if package.get("name") != name or not registry or not _serves(package, slot):
                continue
            # A folder's place is written relative to the lock, and so cannot be compared.
            if not index or index.url.startswith("file:") or registry.rstrip("/") == index.url:
                yield LockedPackage(package["version"], self.files(package), index)

    def _roots(self, member: str, variant: Variant | None) -> list[dict[str, Any]] | None:
        entry = next((p for p in self.packages if p.get("name") == member), None)
        if entry is None:
            return None
        always: list[dict[str, Any]] = entry.get("dependencies", [])
        if variant is None:
            return always
        table = "optional-dependencies" if variant.kind == "extra" else "dev-dependencies"
        own: list[dict[str, Any]] | None = dig(entry, table, variant.name)
        return None if own is None else always + own

    def has_variant(self, member: str, variant: Variant | None) -> bool:
        return self._roots(member, variant) is not None

    def torch_with(self, member: str, variant: Variant | None, slot: Slot) -> LockedPackage | None:
        """The torch that a member gets with one of its conflicting extras or groups, or none."""
        extra = f"{variant.kind}-{len(member)}-{member}-{variant.name}" if variant else ""
        values = {**markers.environment(slot.platform, slot.python), "extra": extra}
        edges, seen = list(self._roots(member, variant) or ()), []
        for edge in edges:  # which grows
            if edge in seen or ("marker" in edge and not Marker(edge["marker"]).evaluate(values)):
                continue
            seen.append(edge)
            for package in (p for p in self.packages if _leads_to(edge, p)):
                if package["name"] == "torch":
                    return self._as_locked(package)
                edges += package.get("dependencies", [])
                for name in edge.get("extra", ()):
                    edges += dig(package, "optional-dependencies", name) or []
        return None

    def _as_locked(self, package: dict[str, Any]) -> LockedPackage:
        place = dig(package, "source", "registry") or dig(package, "source", "url") or ""
        names_a_backend = "+" in package["version"] or in_url(place)
        index = Index(place.rstrip("/")) if names_a_backend else None
        return LockedPackage(package["version"], self.files(package), index)

    def files(self, package: dict[str, Any]) -> tuple[File, ...]:
        files = []
        for entry in (*package.get("wheels", ()), package.get("sdist", {})):
            url = entry.get("url", "")
            if "path" in entry and "registry" in package["source"]:
                folder = self.path.parent / package["source"]["registry"]
                url = (folder / entry["path"]).resolve().as_uri()
            kind, _, digest = entry.get("hash", "").partition(":")
            if file := parse_file(url, sha256=digest if kind == "sha256" else ""):
                files.append(file)
        return tuple(files)

    def is_needed(self, name: str) -> bool:
        """Whether anything but the routes' own package depends on it."""
        others = (package for package in self.packages if package.get("name") != ROUTES_PACKAGE)
        return any(edge.get("name") == name for package in others for edge in _edges(package))


def _edges(package: dict[str, Any]) -> list[dict[str, Any]]:
    edges = list(package.get("dependencies", []))
    for table in ("optional-dependencies", "dev-dependencies"):
        for group in package.get(table, {}).values():
            edges += group
    return edges


def _leads_to(edge: dict[str, Any], package: dict[str, Any]) -> bool:
    """An edge names a version and a source only where the lock has several."""
    return all(
        edge[key] == package.get(key) for key in ("name", "version", "source") if key in edge
    )


def _serves(package: dict[str, Any], slot: Slot) -> bool:
    if "resolution-markers" not in package:
        return True
    values = markers.environment(slot.platform, slot.python)
    return any(Marker(marker).evaluate(values) for marker in package["resolution-markers"])


def _slots_in(marker: str, pythons: range) -> list[Slot]:
    platform, terms = markers.platform_in(marker), _PYTHON_TERM.findall(marker)
    if platform is None:
        return []
    return [
        Slot(platform, minor)
        for minor in pythons
        if all(_COMPARE[sign](minor, int(bound)) for sign, bound in terms)
    ]


def _routed(entries: list[dict[str, Any]]) -> RoutedPackage:
    """A package stands once as a route, and again in each extra that has it."""

    def in_extra(extra: str) -> list[dict[str, Any]]:
        return [entry for entry in entries if f"extra == '{extra}'" in entry["marker"]]

    by_hardware = in_extra(HARDWARE_EXTRA)
    route = next((entry for entry in entries if entry not in by_hardware), entries[0])
    return RoutedPackage(
        route["name"],
        route.get("specifier", ""),
        Index.from_stored(route["index"]) if "index" in route else None,
        extras=tuple(route.get("extras", ())),
        installs_with_torch=bool(in_extra("torch")) and route["name"] not in STACK,
        hardware_spec=intersect(by_hardware[0].get("specifier", "")) if by_hardware else None,
    )

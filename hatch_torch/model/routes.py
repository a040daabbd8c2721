"""Routes: for each platform and Python, where each member of the stack comes from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from hatch_torch.model import markers
from hatch_torch.model.machine import Machine
from hatch_torch.model.versions import intersect, numbers


def is_single_page(url: str) -> bool:
    return url.endswith((".html", ".htm"))


class Index(NamedTuple):
    url: str  # with no trailing slash
    flat: bool = False  # one listing of files, and no page for each project

    @classmethod
    def from_stored(cls, text: str) -> Index:
        return cls(text.rstrip("/"), flat=text.endswith("/") or is_single_page(text))

    @property
    def stored(self) -> str:
        """A lock keeps only the URL, so there a trailing slash marks a flat index."""
        return f"{self.url}/" if self.flat and not is_single_page(self.url) else self.url


@dataclass(frozen=True)
class RoutedPackage:
    name: str
    spec: str = ""
    index: Index | None = None  # None for the default index
    extras: tuple[str, ...] = ()
    installs_with_torch: bool = False  # outside the stack, and wanted wherever torch is
    # For a torch that other packages hold: the part of `spec` that the hardware alone sets.
    hardware_spec: str | None = None

    @property
    def bounds(self) -> str:
        """What must be kept of its specifier when the other packages change."""
        return self.spec if self.hardware_spec is None else self.hardware_spec

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{self.spec}"


@dataclass(frozen=True)
class Route:
    """The routed packages for one platform and Python. Equal routes compare equal."""

    packages: tuple[RoutedPackage, ...] = ()

    @classmethod
    def of(cls, packages: Iterable[RoutedPackage]) -> Route:
        """Of two packages with one name, the later counts."""
        by_name = {p.name: replace(p, spec=intersect(p.spec)) for p in packages}
        return cls(tuple(by_name[name] for name in sorted(by_name)))

    def __iter__(self) -> Iterator[RoutedPackage]:
        return iter(self.packages)

    def __bool__(self) -> bool:
        return bool(self.packages)

    def get(self, name: str) -> RoutedPackage:
        """An unrouted package is unbounded, and comes from the default index."""
        return next((package for package in self if package.name == name), RoutedPackage(name))

    @property
    def torch(self) -> RoutedPackage:
        return self.get("torch")

    def with_spec(self, name: str, spec: str) -> Route:
        return Route.of([*self, replace(self.get(name), spec=spec)])


class Slot(NamedTuple):
    """One platform with one minor version of Python. A lock has a route for each."""

    platform: str
    minor: int

    @classmethod
    def of(cls, machine: Machine) -> Slot:
        return cls(machine.platform, numbers(machine.python)[1])

    @property
    def python(self) -> str:
        return f"3.{self.minor}"

    @property
    def bare_machine(self) -> Machine:
        """All that is known of a teammate's machine."""
        system, _, arch = self.platform.partition("-")
        return Machine(system, arch, self.python)


Routes = dict[Slot, Route]


class Segment(NamedTuple):
    """A run of Pythons on one platform that share a route."""

    marker: str
    route: Route


def segments(routes: Routes, pythons: range) -> list[Segment]:
    found = []
    for platform in markers.PLATFORMS:
        slots = [Slot(platform, minor) for minor in pythons]
        for route, run in groupby(slots, key=routes.get):
            minors = [slot.minor for slot in run]
            terms = [markers.of_platform(platform)]
            if minors[0] > pythons[0]:
                terms.append(f"python_version >= '3.{minors[0]}'")
            if minors[-1] < pythons[-1]:
                terms.append(f"python_version < '3.{minors[-1] + 1}'")
            if route:
                found.append(Segment(" and ".join(terms), route))
    return found

"""Routes: for each platform and Python, where each member of the stack comes from."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from hatch_torch import catalog, markers
from hatch_torch.backends import device_of
from hatch_torch.confirm import Chooser
from hatch_torch.deliver.stack import (
    LOOSE_TORCHAUDIO,
    Stack,
    guard,
    known_index_only,
    vendor_triton,
)
from hatch_torch.fit import Request
from hatch_torch.machine import Machine
from hatch_torch.results import Choice
from hatch_torch.versions import both, release


class Line(NamedTuple):
    name: str
    spec: str = ""
    source: str | None = None  # an index URL, which ends in "/" if flat; None for the default
    extras: tuple[str, ...] = ()
    with_torch: bool = False  # outside the stack, and wanted wherever torch is

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{self.spec}"


Route = tuple[Line, ...]  # sorted by name
Cell = tuple[str, int]  # a platform, and the minor version of Python
Routes = dict[Cell, Route]


def bare_machine(cell: Cell) -> Machine:
    system, _, arch = cell[0].partition("-")
    return Machine(system, arch, f"3.{cell[1]}")


def torch_line(route: Route) -> Line:
    return next((line for line in route if line.name == "torch"), Line("torch"))


def segments(routes: Routes, pythons: range) -> Iterator[tuple[str, Route]]:
    """A marker for each run of Pythons on one platform that share a route."""
    for platform in markers.PLATFORMS:
        cells = [(minor, routes.get((platform, minor))) for minor in pythons]
        for route, run in groupby(cells, key=lambda cell: cell[1]):
            minors = [minor for minor, _ in run]
            terms = [markers.of_platform(platform)]
            if minors[0] > pythons[0]:
                terms.append(f"python_version >= '3.{minors[0]}'")
            if minors[-1] < pythons[-1]:
                terms.append(f"python_version < '3.{minors[-1] + 1}'")
            if route:
                yield " and ".join(terms), route


def make_route(chooser: Chooser, machine: Machine, choice: Choice, request: Request) -> Route:
    """uv resolves every line, used or not, so each must exist where it points."""
    version = release(choice.torch)
    declared = [name for name, _ in request.companions]
    lines = [Line("numpy", "<2", with_torch=True)] if version < (2, 3) else []
    if choice.index_url != "pypi" and chooser.can_list:
        lines += _listed(Stack(chooser, machine, choice))
        routed = {line.name for line in lines}
        lines += [Line(name, guard(name, version)) for name in declared if name not in routed]
    else:
        source = None if choice.index_url == "pypi" else choice.index_url
        lines.append(Line("torch", choice.bounds, source, choice.extras))
        lines += [Line(name, guard(name, version), source) for name in declared]
        if source and not choice.extras:  # the catalog does not know the names on AMD's index
            names = known_index_only(choice.backend, version)
            lines += [Line(name, "", source, (), True) for name in names]
    return tuple(sorted(line._replace(spec=both(line.spec)) for line in lines))


def _listed(stack: Stack) -> list[Line]:
    chooser, choice, system = stack.chooser, stack.choice, stack.machine.os

    def source(backend: str = choice.backend) -> str:
        url = chooser.url(backend, system)
        return url + "/" * chooser.reader.page(url, "torch").flat

    chooser.prefetch([choice.backend], catalog.COMPANIONS, system)
    lines = [Line("torch", choice.bounds, source(), choice.extras)]
    roots = [stack.torch]
    for name in catalog.COMPANIONS:
        backend, files = stack.companions(name)
        if not files:
            continue
        spec = guard(name, stack.version)
        if name == "torchaudio" and all(file.version == LOOSE_TORCHAUDIO for file in files):
            spec = ""
        lines.append(Line(name, spec, source(backend)))
        roots.append(files[0])
    needed = stack.index_only(roots[:1])
    lines += [Line(name, "", source(), (), True) for name in needed]
    if device_of(choice.backend) in ("rocm", "xpu"):
        # Another package's constraint may lead uv to a release whose triton has the older name.
        builds = catalog.index_builds(stack.machine.platform)
        names = {vendor_triton(b.backend, b.version) for b in builds if b.backend == choice.backend}
        others = {n for n in names if n and stack.fitting(n)} | set(stack.index_only(roots[1:]))
        lines += [Line(name, "", source()) for name in others - set(needed)]
    return lines

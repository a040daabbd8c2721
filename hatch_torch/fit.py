"""How one build fits a machine and a project, and the version bounds that follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hatch_torch import catalog
from hatch_torch.backends import device_of
from hatch_torch.catalog import Build, rules
from hatch_torch.machine import Gpu, Machine
from hatch_torch.targets import Target
from hatch_torch.versions import Release, allows, both, dotted, release, witness


class Request(NamedTuple):
    torch: str = ""
    companions: tuple[tuple[str, str], ...] = ()  # name and specifier
    backend: str = "auto"
    backends: tuple[str, ...] = ()  # backends, or whole kinds such as "cuda"
    no_gpu: str | None = None
    prefer: str | None = None  # stay on this backend if it has anything that fits

    def supports(self, backend: str) -> bool:
        return not self.backends or bool({backend, device_of(backend)} & set(self.backends))

    def supports_device(self, device: str) -> bool:
        return not self.backends or device in map(device_of, self.backends)

    def excludes(self, version: Release) -> str | None:
        """The requirement that rules out a release of torch, if any."""
        if not allows(self.torch, dotted(version)):
            return f"torch{self.torch}"
        for name, spec in self.companions:
            if not witness(both(spec, catalog.companion_spec(name, version))):
                return f"{name}{spec}"
        return None


class Fit(NamedTuple):
    build: Build
    obstacles: dict[str, str]  # by kind: gpu, driver, python, system, spec, policy, exists
    pretend: str | None
    unserved: dict[Gpu, str]


def assess(build: Build, machine: Machine, request: Request, target: Target) -> Fit:
    pretend, unserved = rules.coverage(build, target.gpus, machine)
    on_gpu = target.device != "cpu"
    excluded = request.excludes(build.version)
    # Only a listing says which Pythons a release outside the catalog has.
    trusted = build.standing == "assumed" and build.pypi
    obstacles = {
        "gpu": unserved.get(target.gpus[0]) if target.gpus else None,
        "driver": on_gpu and rules.driver_obstacle(build.backend, machine),
        "python": not (trusted or machine.python in build.pythons)
        and f"has no wheel for Python {machine.python}",
        "system": rules.system_obstacle(build, machine),
        "spec": excluded and f"does not fit the requirement {excluded}",
        "policy": on_gpu and not request.supports(build.backend) and "is not among `backends`",
        "exists": {"yes": None, "guess": None, "unconfirmed": "is not known to be published"}.get(
            build.exists, build.exists
        ),
    }
    return Fit(build, {kind: text for kind, text in obstacles.items() if text}, pretend, unserved)


def bounds(best: Fit, fits: Sequence[Fit]) -> str:
    """Exclude the releases on the chosen route that are known not to run, and no others.

    The bounds are written into uv.lock, where a needless one would block upgrades.
    """
    chosen = best.build
    route = [f for f in fits if chosen.pypi or f.build.backend == chosen.backend]
    cannot_run = {
        f.build.version
        for f in route
        if {"gpu", "driver", "system", "policy"} & set(f.obstacles)
        or len(f.unserved) > len(best.unserved)
        or ("python" in f.obstacles and f.build.version > chosen.version and f.build.pythons)
    }
    here = {f.build.version for f in route}
    # A page holds every platform's wheels, and uv locks a version that has none for this one.
    elsewhere = {
        release(row[0])
        for row in catalog.rows("pypi" if chosen.pypi else "builds")
        if chosen.pypi or (row[1] == chosen.backend and not chosen.by_amd)
    } - here
    if chosen.pypi:
        cannot_run |= elsewhere
    no_wheel = {f.build.version for f in route if not f.build.pythons} | elsewhere

    good = sorted(here - cannot_run - no_wheel)
    parts = []
    # Every backend's page also lists stray old wheels, so an index always gets a floor.
    if not chosen.pypi or any(version < good[0] for version in cannot_run):
        parts.append(f">={dotted(good[0])}")
    ceiling = min((version for version in cannot_run if version > good[-1]), default=None)
    if ceiling:
        parts.append(f"<{dotted(ceiling)}")
    parts += [
        f"!={dotted(version)}"
        for version in cannot_run | no_wheel
        if version > good[0] and (not ceiling or version < ceiling)
    ]
    return both(*parts)

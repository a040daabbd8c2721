"""A team's release as routes for each backend, and the packages that must be forwarded."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from hatch_torch.catalog.extensions import ON_TORCH_INDEX
from hatch_torch.catalog.stack import (
    COMPANIONS,
    INDEX_ONLY,
    STACK,
    TRITONS,
    companion_spec,
    predates_numpy_2,
)
from hatch_torch.index import metadata
from hatch_torch.index.wheels import File
from hatch_torch.model.routes import Route, RoutedPackage, Slot
from hatch_torch.model.versions import allows, intersect, some_version, without_local
from hatch_torch.resolve.graph.types import Graph, Unresolved
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.routing import companion_bound, route_for
from hatch_torch.resolve.stack import StackFiles
from hatch_torch.resolve.team import Team


@dataclass(frozen=True)
class Forwarded:
    version: Version
    requires: tuple[str, ...] = ()  # what every build of it needs, and any index can supply


@dataclass
class TeamRoutes:
    routes: dict[str, Route]  # by backend
    forwarded: dict[str, Forwarded] = field(default_factory=dict)
    on_macs: dict[str, str] = field(default_factory=dict)  # bounds on the default index's builds
    unrouted: set[str] = field(default_factory=set)  # needed, and left to the default index
    borrowed: dict[str, list[str]] = field(default_factory=dict)  # names, by the backend that does

    def put(self, backend: str, package: RoutedPackage) -> None:
        self.routes[backend] = Route.of([*self.routes[backend], package])


def could_be_routed(sources: Collection[str]) -> set[str]:
    """The packages that may have a build for each backend."""
    return {*STACK, *ON_TORCH_INDEX, *sources}


def route_team(team: Team, kept: Mapping[str, str], locked: Collection[str]) -> TeamRoutes:
    """`kept` has the releases forwarded so far. `locked` has the names that the lock needs."""
    each = {backend: route_for(found) for backend, found in team.resolutions.items()}
    result = TeamRoutes({backend: _index_only(route) for backend, route in each.items()})
    any_backend = next(iter(team.resolutions.values()))
    on_cpu = _on_cpu(team, any_backend)

    for backend, route in each.items():
        result.put(backend, RoutedPackage("torch", f"=={team.release}", route.torch.index))
    listed = [found for found in (*team.resolutions.values(), on_cpu) if found and found.is_listed]
    files = [StackFiles(found).torch for found in listed] if on_cpu else []
    requires = _common_requirements(files)
    if predates_numpy_2(team.release):
        requires += ("numpy<2",)
        for backend in each:
            result.put(backend, RoutedPackage("numpy", "<2"))
    result.forwarded["torch"] = Forwarded(team.release, requires)

    for name in COMPANIONS:
        result.on_macs[name] = companion_bound(name, any_backend)
        if all(route.get(name).index for route in each.values()):
            _forward_companion(result, name, team, each, kept.get(name))
    graph = _graph(team, any_backend)
    for name in sorted({e.name for r in team.resolutions.values() for e in r.extensions if e.file}):
        _forward_extension(result, name, team, graph)

    sources = team.requirements.sources.templates if team.requirements.sources else ()
    needed = {*graph, *locked, *(need.name for need in team.requirements.needs)}
    result.unrouted = (needed & could_be_routed(sources)) - set(result.forwarded)
    return result


def _index_only(route: Route) -> Route:
    """What torch needs from its own index. No other package asks for these by name."""
    packages = (package for package in route if INDEX_ONLY.fullmatch(package.name))
    needed = (p for p in packages if p.installs_with_torch or not TRITONS.fullmatch(p.name))
    return Route.of(RoutedPackage(package.name, index=package.index) for package in needed)


def _on_cpu(team: Team, like: Resolution) -> Resolution | None:
    """Its requirements are those that have nothing to do with a GPU."""
    wanted = replace(team.requirements, dependencies=None).on("cpu").within(f"=={team.release}")
    return Resolver.after(like).attempt(wanted, like.machine)


def _graph(team: Team, like: Resolution) -> Graph:
    dependencies, slot = team.requirements.dependencies, Slot.of(like.machine)
    if dependencies is None:
        return {}
    with contextlib.suppress(Unresolved):
        return dependencies.graph(slot, like.limits)
    return dependencies.guess().graph(slot, {})


def _forward_companion(
    result: TeamRoutes, name: str, team: Team, each: Mapping[str, Route], kept: str | None
) -> None:
    first = next(iter(team.resolutions.values()))
    wanted = intersect(dict(first.request.companions).get(name, ""), first.holds.get(name, ""))
    if first.is_listed:
        files = _common_release(name, wanted, team, kept)
        if not files:
            return
        spec = f"=={files[0].public}"
        result.forwarded[name] = Forwarded(files[0].public, _common_requirements(files))
    else:  # only the catalog says which releases go with this torch
        spec = intersect(wanted, companion_spec(name, team.release))
        version = Version(kept) if kept and allows(spec, kept) else some_version(spec)
        if not version:
            return
        result.forwarded[name] = Forwarded(version, ("torch",))
    for backend, route in each.items():
        result.put(backend, RoutedPackage(name, spec, route.get(name).index))


def _common_release(name: str, spec: str, team: Team, kept: str | None) -> list[File]:
    """Each backend's file of the newest release that they all have for this torch."""
    stacks = [StackFiles(found) for found in team.resolutions.values()]
    listings = [{f.public: f for f in stack.companion_files(name, spec)[1]} for stack in stacks]
    common = set(listings[0]).intersection(*listings[1:])
    for version in sorted(common, key=lambda v: (str(v) == kept, v), reverse=True):
        if stacks[0].accepts_the_choice(listings[0][version]):
            return [listing[version] for listing in listings]
    return []


def _forward_extension(result: TeamRoutes, name: str, team: Team, graph: Graph) -> None:
    routed = {
        backend: extension
        for backend, found in team.resolutions.items()
        for extension in found.extensions
        if extension.name == name and extension.file
    }
    files = [extension.file for extension in routed.values() if extension.file]
    result.forwarded[name] = Forwarded(min(f.public for f in files), _common_requirements(files))
    on_default_index = graph[name].version if name in graph else None
    for backend in team.resolutions:
        if backend in routed or not on_default_index:
            # With no wheel anywhere else, uv would have to compile it just to lock it.
            extension = routed.get(backend) or next(iter(routed.values()))
            result.put(backend, RoutedPackage(name, extension.spec, extension.index))
            if backend not in routed:
                result.borrowed.setdefault(backend, []).append(name)
        else:
            result.put(backend, RoutedPackage(name, f"=={on_default_index}"))


def _common_requirements(files: list[File]) -> tuple[str, ...]:
    each = [set(map(_unlocalized, filter(_is_portable, metadata.requirements(f)))) for f in files]
    return tuple(sorted(set.intersection(*each))) if each else ()


def _is_portable(requirement: Requirement) -> bool:
    """A GPU's libraries must lie beside the package, which finds them by a relative path."""
    name = canonicalize_name(requirement.name)
    for_a_gpu = name.startswith("nvidia-") or TRITONS.fullmatch(name) or INDEX_ONLY.fullmatch(name)
    return not for_a_gpu and not requirement.url


def _unlocalized(requirement: Requirement) -> str:
    return without_local(str(requirement)).replace('"', "'")

"""A shared lock's format 1: one conflicting dependency group for each backend."""

from __future__ import annotations

from hatch_torch.adopt import shared_routes, shared_tables
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.shared_tables import Routing
from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.base.shell import Shell
from hatch_torch.model.markers import NEVER
from hatch_torch.model.routes import Routes, Slot, segments
from hatch_torch.model.versions import numbers
from hatch_torch.probe.system import System
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings
from hatch_torch.project.shared_table import PLAIN, TABLE, group_of
from hatch_torch.resolve import of_project
from hatch_torch.resolve.resolver import Resolver

_TYPICAL_PYTHON = 12  # the default backends are those that have wheels for it


def add(changes: Changes, adoption: Adoption) -> None:
    project, document, settings = adoption.project, changes.document(), adoption.settings
    system = System()
    here = "linux-x86_64" if system.os == "macos" else f"{system.os}-{system.arch}"
    platforms = project.shared_table.platforms or [here]
    pythons = project.pythons(own=numbers(system.python)[1])
    tables = _route_each_backend(changes, project, settings, platforms, pythons)

    routing = _routing(tables, pythons)
    routing.environments = shared_routes.fork_markers(tables.values(), platforms, pythons)
    if settings.offline or shared_routes.serves_other_platforms(project.default_index, platforms):
        routing.environments.append(shared_routes.marker_for_the_rest(platforms))
    document.set((*TABLE, "format"), PLAIN)
    document.set((*TABLE, "backends"), list(tables))
    document.set((*TABLE, "platforms"), platforms)
    shared_tables.write(document, routing)
    changes.notes.append(
        "Run `uv lock` and commit it. Then use `hatch-torch sync --locked`, or bare uv after "
        f"`{Shell.default().apply_env()}`."
    )


def _routing(tables: dict[str, Routes], pythons: range) -> Routing:
    routing = Routing()
    for backend, routes in tables.items():
        group = group_of(backend)
        lines = routing.groups[group] = []
        for marker, route in segments(routes, pythons):
            for package in route:
                lines.append(f"{package.requirement}; {marker} and {NEVER}")
                if package.index:
                    source = {"index": package.index, "group": group, "marker": marker}
                    routing.sources.setdefault(package.name, []).append(source)
    return routing


def _route_each_backend(
    changes: Changes, project: Project, settings: Settings, platforms: list[str], pythons: range
) -> dict[str, Routes]:
    requirements = of_project.for_lock(project, settings, Lock(project.lock_path))
    typical = Slot(platforms[0], max(pythons[0], min(pythons[-1], _TYPICAL_PYTHON)))
    named = project.shared_table.backends
    backends = named or shared_routes.default_backends(requirements, typical)

    def route_all(settings: Settings) -> dict[str, Routes]:
        resolver = Resolver.of(settings, may_fall_back=False)
        return {
            backend: shared_routes.routes_on(backend, resolver, requirements, platforms, pythons)
            for backend in backends
        }

    try:
        tables = route_all(settings)
    except IndexFailure as failure:
        if settings.index_url:
            raise
        changes.notes.append(f"{failure.cause}, so the catalog alone was used.")
        tables = route_all(settings._replace(offline=True))

    wanted = f"torch{requirements.request_for(typical.bare_machine).torch}"
    for backend in [backend for backend, routes in tables.items() if not routes]:
        problem = f"{backend} has no build within {wanted} on {', '.join(platforms)}"
        if named:
            raise HatchTorchError(f"{problem}. Take it out of {'.'.join(TABLE)}.backends.")
        changes.notes.append(f"{problem}, and is left out.")
        del tables[backend]
    if not tables:
        raise HatchTorchError(f"No backend has a build within {wanted}. Widen it.")
    return tables

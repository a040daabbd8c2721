"""The shared lock's layout: one conflicting dependency group for each backend, and no hook."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from hatch_torch.adopt import shared_routes
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document
from hatch_torch.adopt.uv_tables import (
    INDEXES,
    SOURCES,
    add_default_groups,
    remove_default_groups,
    sources_in,
)
from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.deliver import origin
from hatch_torch.deliver.routes_package import index_names, index_table
from hatch_torch.model.markers import NEVER
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Routes, Slot, segments
from hatch_torch.model.versions import numbers
from hatch_torch.probe.system import System
from hatch_torch.project.layout import Layout
from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings
from hatch_torch.project.shared_table import FORMAT, TABLE, group_of
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver

ADVICE = 'Use `hatch-torch sync --locked`, or bare uv after `eval "$(hatch-torch env)"`.'
_TOOL_GROUP = "hatch-torch"
_CONFLICTS = ("tool", "uv", "conflicts")
_ENVIRONMENTS = ("tool", "uv", "environments")
_TYPICAL_PYTHON = 12  # the default backends are those that have wheels for it


@dataclass
class _Routing:
    """What the backends' routes become in pyproject.toml."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    sources: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    indexes: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, tables: dict[str, Routes], pythons: range) -> _Routing:
        by_group = {group_of(b): segments(routes, pythons) for b, routes in tables.items()}
        names = index_names(segment for found in by_group.values() for segment in found)
        routing = cls(indexes=[index_table(index, name) for index, name in names.items()])
        for group, found in by_group.items():
            lines = routing.groups[group] = []
            for marker, route in found:
                for package in route:
                    lines.append(f"{package.requirement}; {marker} and {NEVER}")
                    if package.index:
                        source = {"index": names[package.index], "group": group, "marker": marker}
                        routing.sources.setdefault(package.name, []).append(source)
        return routing

    @property
    def conflict(self) -> list[dict[str, str]]:
        return [{"group": group} for group in self.groups]


def add(changes: Changes, adoption: Adoption) -> None:
    project, document = adoption.project, changes.document()
    settings = adoption.settings
    _check_possible(project, settings)

    system = System()
    here = "linux-x86_64" if system.os == "macos" else f"{system.os}-{system.arch}"
    platforms = project.shared_table.platforms or [here]
    pythons = project.pythons(own=numbers(system.python)[1])
    tables = _route_each_backend(changes, project, settings, platforms, pythons)

    document.set((*TABLE, "format"), FORMAT)
    document.set((*TABLE, "backends"), list(tables))
    document.set((*TABLE, "platforms"), platforms)
    if settings.index_url:
        document.set((*TABLE, "index"), settings.index_url)
    if not any(map(origin.is_ours, document.get("dependency-groups", _TOOL_GROUP) or [])):
        ourselves = origin.where_it_runs(adoption.requirement, project.requires_python)
        document.extend(("dependency-groups", _TOOL_GROUP), [ourselves])
    environments = shared_routes.fork_markers(tables.values(), platforms, pythons)
    if settings.offline or shared_routes.serves_other_platforms(project.default_index, platforms):
        environments.append(shared_routes.marker_for_the_rest(platforms))
    document.set(_ENVIRONMENTS, environments)
    _write(document, _Routing.of(tables, pythons))
    changes.notes.append("Run `uv lock` and commit it.")


def remove(changes: Changes) -> None:
    document = changes.document()
    _prune(document, _Routing())
    remove_default_groups(document, [_TOOL_GROUP])
    document.delete(_ENVIRONMENTS)
    document.delete(TABLE)


def _check_possible(project: Project, settings: Settings) -> None:
    if project.get("project") is None:
        raise HatchTorchError(
            "uv lets dependency groups conflict only within a project. Give the workspace's root "
            "a [project] table that depends on its members, or use plain `init`."
        )
    if settings.index_url == PYPI:
        raise HatchTorchError(
            "PyPI has one build of each release, so there is nothing to lock side by side. "
            "Unset HATCH_TORCH_INDEX, or point it at a mirror of the PyTorch index."
        )
    if project.get(*_ENVIRONMENTS) and project.layout is not Layout.SHARED_LOCK:
        raise HatchTorchError(
            "A shared lock writes tool.uv.environments itself. Delete that setting, and name your "
            f"platforms in {'.'.join(TABLE)}.platforms afterwards. Nothing was changed."
        )


def _route_each_backend(
    changes: Changes, project: Project, settings: Settings, platforms: list[str], pythons: range
) -> dict[str, Routes]:
    requirements = Requirements(tuple(project.needs()))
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


def _write(document: Document, routing: _Routing) -> None:
    for group, lines in routing.groups.items():
        document.set(("dependency-groups", group), lines)
    _prune(document, routing)
    add_default_groups(document, [_TOOL_GROUP, *routing.groups])
    if len(routing.groups) > 1:
        document.extend(_CONFLICTS, [routing.conflict])
    for name, sources in sorted(routing.sources.items()):
        document.set((*SOURCES, name), sources)
    for index in routing.indexes:
        if index not in (document.get(*INDEXES) or []):
            document.add_table(INDEXES, index)


def _prune(document: Document, kept: _Routing) -> None:
    """Take out what an earlier run wrote and this one does not."""
    our_groups = [
        name
        for name, lines in (document.get("dependency-groups") or {}).items()
        if name.startswith("torch-") and any(NEVER in str(line) for line in lines)
    ]

    def only_ours(entries: list[dict[str, Any]]) -> bool:
        return all(entry.get("group") in our_groups for entry in entries)

    our_indexes: set[str] = set()
    for name, sources in sources_in(document).items():
        if only_ours(sources):
            our_indexes.update(source["index"] for source in sources)
            if name not in kept.sources:
                document.delete((*SOURCES, name))
    document.discard(
        INDEXES, lambda index: index.get("name") in our_indexes and index not in kept.indexes
    )
    document.discard(_CONFLICTS, lambda conflict: only_ours(conflict) and conflict != kept.conflict)
    if stale := [name for name in our_groups if name not in kept.groups]:
        remove_default_groups(document, stale)

"""The shared lock's layout: one conflicting dependency group for each backend, and no hook."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from hatch_torch import catalog, markers
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document
from hatch_torch.adopt.hook import add_default_groups, remove_default_groups
from hatch_torch.adopt.migrate import INDEXES, SOURCES, as_list
from hatch_torch.backends import device_of, toolkit
from hatch_torch.confirm import Chooser
from hatch_torch.deliver import origin, source
from hatch_torch.deliver.routes import Line, Routes, bare_machine, make_route, segments
from hatch_torch.deliver.shared import FORMAT, TABLE, group_of, read_table
from hatch_torch.errors import HatchTorchError, IndexFailure, Refusal
from hatch_torch.fit import Request
from hatch_torch.probe.system import System
from hatch_torch.project import Project, specs
from hatch_torch.versions import release

TOOL_GROUP = "hatch-torch"
CONFLICTS = ("tool", "uv", "conflicts")
ENVIRONMENTS = ("tool", "uv", "environments")


def _default_backends(platform: str, python: str, request: Request) -> list[str]:
    """cpu, the widest CUDA 12, and the newest CUDA 13, ROCm and XPU that the project allows."""
    builds = [
        build
        for build in catalog.index_builds(platform)
        if build.exists == "yes" and python in build.pythons and not request.excludes(build.version)
    ]

    def best(kind: str) -> Iterable[str]:
        family = [b for b in builds if b.backend.startswith(kind)]
        releases = {b.backend: sum(x.backend == b.backend for x in family) for b in family}
        ranked = sorted(family, key=lambda b: (b.version, releases[b.backend], toolkit(b.backend)))
        if kind == "cu12":  # the one that reaches furthest back, to Maxwell
            ranked.sort(key=lambda b: -min(map(int, b.code)))
        return [build.backend for build in ranked[-1:]]

    return [backend for kind in ("cpu", "cu12", "cu13", "rocm", "xpu") for backend in best(kind)]


def _routes(
    chooser: Chooser, project: Project, backend: str, platforms: list[str], pythons: range
) -> Routes:
    routes: Routes = {}
    for platform in platforms:
        if platform.startswith("windows") and device_of(backend) == "rocm":
            continue  # AMD's index needs each card's target, which a shared lock cannot know
        for minor in pythons:
            machine = bare_machine((platform, minor))
            request = Request(*specs(n for n in project.needs() if n.applies(machine)), backend)
            try:
                choice = chooser.choose(machine, request)
                routes[platform, minor] = make_route(chooser, machine, choice, request)
            except Refusal:
                if previous := routes.get((platform, minor - 1)):
                    routes[platform, minor] = previous
    return routes


def _environments(tables: Iterable[Routes], platforms: list[str], pythons: range) -> list[str]:
    """uv must fork wherever a route changes, before it asks any index for torch."""
    tables = list(tables)
    combined: Routes = {
        (platform, minor): tuple(
            line for routes in tables for line in routes.get((platform, minor), ())
        )
        or (Line("torch"),)
        for platform in platforms
        for minor in pythons
    }
    return [marker for marker, _ in segments(combined, pythons)]


def _elsewhere(project: Project, chooser: Chooser, platforms: list[str]) -> list[str]:
    """A marker for all other platforms, which get the default index's torch if it has theirs."""
    url = project.default_index
    if url and not chooser.settings.offline:
        with contextlib.suppress(IndexFailure):
            files = chooser.reader.page(url, "torch").files
            foreign = set(catalog.PLATFORMS) - set(platforms)
            if files and all(file.floor(p) is None for file in files for p in foreign):
                return []
    flip = {"==": "!=", "!=": "=="}
    others = [
        " or ".join(
            " ".join(flip.get(word, word) for word in term.split())
            for term in markers.of_platform(platform).split(" and ")
        )
        for platform in platforms
    ]
    return [" and ".join(f"({marker})" for marker in others)] if len(others) > 1 else others


def add_shared_lock(
    changes: Changes, project: Project, requirement: str, mirror: str | None
) -> None:
    document = changes.document()
    table = read_table(project)
    config = project.settings()
    config = config._replace(index_url=config.index_url or mirror)
    if config.index_url == "pypi":
        raise HatchTorchError(
            "PyPI has one build of each release, so there is nothing to lock side by side. "
            "Unset HATCH_TORCH_INDEX, or point it at a mirror of the PyTorch index."
        )
    system = System()
    here = f"{system.os}-{system.arch}"
    platforms = table.platforms or [here if system.os != "macos" else "linux-x86_64"]
    own = release(system.python)[1]
    pythons = project.pythons(own)
    request = Request(*specs(project.needs()))
    newest_python = f"3.{max(pythons[0], min(pythons[-1], 12))}"
    backends = table.backends or _default_backends(platforms[0], newest_python, request)

    def generate(chooser: Chooser) -> dict[str, Routes]:
        return {b: _routes(chooser, project, b, platforms, pythons) for b in backends}

    try:
        tables = generate(Chooser(config, may_fall_back=False))
    except IndexFailure as failure:
        if config.index_url:
            raise
        changes.notes.append(f"{failure.cause}, so the catalog alone was used.")
        tables = generate(Chooser(config._replace(offline=True)))
    for backend in [backend for backend, routes in tables.items() if not routes]:
        text = f"{backend} has no build within torch{request.torch} on {', '.join(platforms)}"
        if table.backends:
            raise HatchTorchError(f"{text}. Take it out of {'.'.join(TABLE)}.backends.")
        changes.notes.append(f"{text}, and is left out.")
        del tables[backend]
    if not tables:
        raise HatchTorchError(f"No backend has a build within torch{request.torch}. Widen it.")

    old_environments = document.get(*ENVIRONMENTS)
    if old_environments and not project.has_shared_lock:
        raise HatchTorchError(
            "A shared lock writes tool.uv.environments itself. Delete that setting, and name your "
            f"platforms in {'.'.join(TABLE)}.platforms afterwards. Nothing was changed."
        )
    document.set((*TABLE, "format"), FORMAT)
    document.set((*TABLE, "backends"), list(tables))
    document.set((*TABLE, "platforms"), platforms)
    if config.index_url:
        document.set((*TABLE, "index"), config.index_url)
    if not any(map(origin.is_ours, document.get("dependency-groups", TOOL_GROUP) or [])):
        ourselves = origin.where_it_runs(requirement, project.requires_python)
        document.extend(("dependency-groups", TOOL_GROUP), [ourselves])
    environments = _environments(tables.values(), platforms, pythons)
    document.set(ENVIRONMENTS, environments + _elsewhere(project, Chooser(config), platforms))
    _write_groups(document, {group_of(b): segments(r, pythons) for b, r in tables.items()})
    changes.notes.append(
        "Run `uv lock` and commit it. Then use `hatch-torch sync --locked`, or bare uv after "
        '`eval "$(hatch-torch env)"`.'
    )


def _write_groups(document: Document, groups: dict[str, Iterable[tuple[str, Any]]]) -> None:
    placed = {g: [(m, line) for m, route in found for line in route] for g, found in groups.items()}
    names = source.index_names(line.source for lines in placed.values() for _, line in lines)
    sources: dict[str, list[dict[str, str]]] = {}
    for group, lines in placed.items():
        wanted = [f"{line.requirement}; {marker} and {markers.NEVER}" for marker, line in lines]
        document.set(("dependency-groups", group), wanted)
        for marker, line in lines:
            if line.source:
                entry = {"index": names[line.source], "group": group, "marker": marker}
                sources.setdefault(line.name, []).append(entry)
    indexes = [
        {
            "name": name,
            "url": url,
            "explicit": True,
            **({"format": "flat"} if url[-1] == "/" else {}),
        }
        for url, name in names.items()
    ]
    conflict = [{"group": group} for group in groups]
    _prune(document, list(groups), sources, indexes, conflict)
    add_default_groups(document, [TOOL_GROUP, *groups])
    if len(groups) > 1:
        document.extend(CONFLICTS, [conflict])
    for name, entries in sorted(sources.items()):
        document.set((*SOURCES, name), entries)
    for index in indexes:
        if index not in (document.get(*INDEXES) or []):
            document.add_table(INDEXES, index)


def _prune(
    document: Document, groups: list[str], sources: Any, indexes: Any, conflict: Any
) -> None:
    """Take out what an earlier run wrote and this one does not."""
    ours = [
        name
        for name, lines in (document.get("dependency-groups") or {}).items()
        if name.startswith("torch-") and any(markers.NEVER in str(line) for line in lines)
    ]
    old_indexes: set[str] = set()
    for name, entries in dict(document.get(*SOURCES) or {}).items():
        if all(entry.get("group") in ours for entry in as_list(entries)):
            old_indexes.update(entry["index"] for entry in as_list(entries))
            if name not in sources:
                document.delete((*SOURCES, name))
    document.revise(
        INDEXES, lambda x: None if x.get("name") in old_indexes and x not in indexes else x
    )
    document.revise(
        CONFLICTS, lambda x: None if x != conflict and all(i.get("group") in ours for i in x) else x
    )
    if stale := [name for name in ours if name not in groups]:
        remove_default_groups(document, stale)


def remove_shared_lock(changes: Changes) -> None:
    document = changes.document()
    _prune(document, [], {}, [], None)
    remove_default_groups(document, [TOOL_GROUP])
    document.delete(ENVIRONMENTS)
    document.delete(TABLE)

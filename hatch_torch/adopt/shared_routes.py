"""The routes of each backend in a shared lock."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable

from hatch_torch.base.errors import IndexFailure, Refusal
from hatch_torch.catalog.builds import PLATFORMS, Build, index_builds
from hatch_torch.index.reader import Reader
from hatch_torch.model import markers
from hatch_torch.model.backends import device_of, toolkit
from hatch_torch.model.routes import Route, RoutedPackage, Routes, Slot, segments
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.routing import route_for


def default_backends(requirements: Requirements, slot: Slot) -> list[str]:
    """cpu, the widest CUDA 12, and the newest CUDA 13, ROCm and XPU that the project allows."""
    request = requirements.request_for(slot.bare_machine)
    builds = [
        build
        for build in index_builds(slot.platform)
        if build.is_published and slot.python in build.pythons
        if not request.excludes(build.version)
    ]
    releases = Counter(build.backend for build in builds)

    def preference(build: Build) -> tuple[object, ...]:
        # Among CUDA 12's, the one that reaches furthest back, to Maxwell.
        oldest_card = min(map(int, build.code)) if build.backend.startswith("cu12") else 0
        return -oldest_card, build.version, releases[build.backend], toolkit(build.backend)

    backends = []
    for prefix in ("cpu", "cu12", "cu13", "rocm", "xpu"):
        if family := [build for build in builds if build.backend.startswith(prefix)]:
            backends.append(max(family, key=preference).backend)
    return backends


def routes_on(
    backend: str,
    resolver: Resolver,
    requirements: Requirements,
    platforms: list[str],
    pythons: range,
) -> Routes:
    routes: Routes = {}
    for platform in platforms:
        if platform.startswith("windows") and device_of(backend) == "rocm":
            continue  # AMD's index needs each card's target, which a shared lock cannot know
        route = None  # a new Python with no wheel yet keeps the route of the one before
        for slot in (Slot(platform, minor) for minor in pythons):
            with contextlib.suppress(Refusal):
                route = route_for(resolver.resolve(requirements.on(backend), slot.bare_machine))
            if route:
                routes[slot] = route
    return routes


def fork_markers(tables: Iterable[Routes], platforms: list[str], pythons: range) -> list[str]:
    """uv must fork wherever any backend's route changes, before it asks any index for torch."""
    tables = list(tables)
    combined: Routes = {}
    for slot in (Slot(platform, minor) for platform in platforms for minor in pythons):
        packages = [package for routes in tables for package in routes.get(slot, ())]
        combined[slot] = Route(tuple(packages) or (RoutedPackage("torch"),))
    return [segment.marker for segment in segments(combined, pythons)]


def marker_for_the_rest(platforms: list[str]) -> str:
    outside = [markers.outside_platform(platform) for platform in platforms]
    return outside[0] if len(outside) == 1 else " and ".join(f"({marker})" for marker in outside)


def serves_other_platforms(default_index: str | None, platforms: list[str]) -> bool:
    """Whether the default index has torch for them. When in doubt, it has."""
    if not default_index:
        return True
    try:
        files = Reader().page(default_index, "torch").files
    except IndexFailure:
        return True
    others = set(PLATFORMS) - set(platforms)
    return not files or any(f.floor(platform) is not None for f in files for platform in others)

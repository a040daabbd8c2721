"""A resolution as a route, which leaves the exact versions to uv."""

from __future__ import annotations

from hatch_torch.catalog.builds import index_builds
from hatch_torch.catalog.stack import (
    COMPANIONS,
    expected_index_only,
    guard,
    predates_numpy_2,
    vendor_triton,
)
from hatch_torch.index.wheels import File
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Index, Route, RoutedPackage
from hatch_torch.resolve.resolver import Resolution
from hatch_torch.resolve.stack import StackFiles


def route_for(resolution: Resolution) -> Route:
    """uv resolves every routed package, used or not, so each must exist where it points."""
    packages = _by_listing(resolution) if resolution.is_listed else _by_catalog(resolution)
    if predates_numpy_2(resolution.version):
        packages.append(RoutedPackage("numpy", "<2", installs_with_torch=True))
    return Route.of(packages)


def _by_catalog(resolution: Resolution) -> list[RoutedPackage]:
    choice, version = resolution.choice, resolution.version
    index = None if choice.index_url == PYPI else Index(choice.index_url)
    packages = [RoutedPackage("torch", choice.bounds, index, extras=choice.extras)]
    for name, _ in resolution.request.companions:
        packages.append(RoutedPackage(name, guard(name, version), index))
    on_amds_index = bool(choice.extras)  # whose names the catalog does not know
    if index and not on_amds_index:
        for name in expected_index_only(choice.backend, version):
            packages.append(RoutedPackage(name, index=index, installs_with_torch=True))
    return packages


def _by_listing(resolution: Resolution) -> list[RoutedPackage]:
    choice, system = resolution.choice, resolution.machine.os
    stack = StackFiles(resolution)
    index = resolution.index.for_route(choice.backend, system)
    packages = [RoutedPackage("torch", choice.bounds, index, extras=choice.extras)]

    stack.prefetch(list(COMPANIONS))
    companion_files = []
    for name in COMPANIONS:
        backend, files = stack.companion_files(name)
        if files:
            where = resolution.index.for_route(backend, system)
            packages.append(RoutedPackage(name, _bound(name, files, resolution), where))
            companion_files.append(files[0])
        elif name in dict(resolution.request.companions):
            packages.append(RoutedPackage(name, guard(name, resolution.version)))

    with_torch = set(stack.index_only([stack.torch]))
    if_needed = _other_tritons(stack) | set(stack.index_only(companion_files))
    for name in with_torch | if_needed:
        packages.append(RoutedPackage(name, index=index, installs_with_torch=name in with_torch))
    return packages


def _bound(name: str, files: list[File], resolution: Resolution) -> str:
    unpinned = COMPANIONS[name].unpinned_release
    if all(str(file.public) == unpinned for file in files):  # there is no other to prefer
        return ""
    return guard(name, resolution.version)


def _other_tritons(stack: StackFiles) -> set[str]:
    """Another package's constraint may lead uv to a release whose triton has another name."""
    backend = stack.choice.backend
    releases = [b.version for b in index_builds(stack.machine.platform) if b.backend == backend]
    names = {vendor_triton(backend, version) for version in releases}
    return {name for name in names if name and stack.fitting(name)}

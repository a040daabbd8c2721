"""A resolution as a route, which leaves the exact versions to uv."""

from __future__ import annotations

from packaging.version import Version

from hatch_torch.catalog.builds import index_builds, known_releases
from hatch_torch.catalog.stack import (
    COMPANIONS,
    Tie,
    companion_spec,
    expected_index_only,
    guard,
    predates_numpy_2,
    vendor_triton,
)
from hatch_torch.index.wheels import File
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Index, Route, RoutedPackage
from hatch_torch.model.versions import allows, intersect, some_version
from hatch_torch.resolve.resolution import Resolution
from hatch_torch.resolve.stack import StackFiles


def route_for(resolution: Resolution) -> Route:
    """uv resolves every routed package, used or not, so each must exist where it points."""
    packages = _by_listing(resolution) if resolution.is_listed else _by_catalog(resolution)
    if predates_numpy_2(resolution.version):
        packages.append(RoutedPackage("numpy", "<2", installs_with_torch=True))
    for found in resolution.extensions:
        always = None in found.scopes
        packages.append(
            RoutedPackage(found.name, found.spec, found.index, installs_with_torch=always)
        )
    return Route.of(packages)


def torch_spec(resolution: Resolution) -> str:
    """The hardware's bounds, and the other packages' where those exclude anything more.

    uv settles the stack first. Left free, it takes the newest torch, and then walks the package
    that pins an older one back to some ancient release with no pin.
    """
    bounds = resolution.choice.bounds
    within = [
        version for version in known_releases() | {resolution.version} if allows(bounds, version)
    ]
    clauses = resolution.holds.get("torch", "").split(",")
    holding = [clause for clause in clauses if not all(allows(clause, v) for v in within)]
    if any(
        version > resolution.version and _excluded_unseen(version, resolution) for version in within
    ):
        holding.append(f"<={resolution.version}")
    return intersect(bounds, *holding)


def _excluded_unseen(torch: Version, resolution: Resolution) -> bool:
    """Whether a required companion fails beside a release, with no pin for uv to go by."""
    return any(
        COMPANIONS[name].tie is Tie.CATALOG
        and not some_version(intersect(spec, companion_spec(name, torch)))
        for name, spec in resolution.request.companions
    )


def companion_bound(name: str, resolution: Resolution) -> str:
    """What other packages hold it to, and the guard against the wrong torch if that agrees."""
    held, guarded = resolution.holds.get(name, ""), guard(name, resolution.version)
    required = dict(resolution.request.companions).get(name, "")
    agrees = some_version(intersect(held, required, guarded))
    return intersect(held, guarded) if agrees else held


def _torch(resolution: Resolution, index: Index | None, more: str = "") -> RoutedPackage:
    choice, spec = resolution.choice, intersect(torch_spec(resolution), more)
    hardware_spec = None if spec == intersect(choice.bounds) else intersect(choice.bounds)
    return RoutedPackage("torch", spec, index, extras=choice.extras, hardware_spec=hardware_spec)


def _by_catalog(resolution: Resolution) -> list[RoutedPackage]:
    choice, version = resolution.choice, resolution.version
    index = None if choice.index_url == PYPI else Index(choice.index_url)
    packages = [_torch(resolution, index)]
    for name, _ in resolution.request.companions:
        packages.append(RoutedPackage(name, companion_bound(name, resolution), index))
    on_amds_index = bool(choice.extras)  # whose names the catalog does not know
    if index and not on_amds_index:
        for name in expected_index_only(choice.backend, version):
            packages.append(RoutedPackage(name, index=index, installs_with_torch=True))
    return packages


def _by_listing(resolution: Resolution) -> list[RoutedPackage]:
    stack = StackFiles(resolution)
    index = resolution.index.for_route(resolution.choice.backend, resolution.machine.os)
    # AMD's index mixes ROCm's versions, and its companions do not pin torch.
    packages = [_torch(resolution, index, f"=={stack.torch.version}" if stack.by_amd else "")]

    stack.prefetch(list(COMPANIONS))
    required = {**resolution.holds, **dict(resolution.request.companions)}
    companion_files = []
    for name in COMPANIONS:
        backend, files = stack.companion_files(name, required.get(name, ""))
        if files:
            packages.append(_companion(stack, backend, files))
            companion_files.append(files[0])
        elif name in required:
            packages.append(RoutedPackage(name, companion_bound(name, resolution)))

    with_torch = set(stack.index_only([stack.torch]))
    if_needed = _other_tritons(stack) | set(stack.index_only(companion_files))
    for name in with_torch | if_needed:
        packages.append(RoutedPackage(name, index=index, installs_with_torch=name in with_torch))
    return packages


def _companion(stack: StackFiles, backend: str, files: list[File]) -> RoutedPackage:
    resolution, best = stack.resolution, files[0]
    spec = companion_bound(best.name, resolution)
    if stack.by_amd:
        spec = f"=={best.version}"
    elif not any(allows(spec, file.version) for file in files):  # the guard has no other to prefer
        spec = resolution.holds.get(best.name, "")
    index = resolution.index.for_route(backend, resolution.machine.os)
    return RoutedPackage(best.name, spec, index, extras=stack.device_extras(best))


def _other_tritons(stack: StackFiles) -> set[str]:
    """Another package's constraint may lead uv to a release whose triton has another name."""
    backend = stack.choice.backend
    releases = [b.version for b in index_builds(stack.machine.platform) if b.backend == backend]
    names = {vendor_triton(backend, version) for version in releases}
    return {name for name in names if name and stack.fitting(name)}

"""Express a resolution as bounds, for when the installer must pick the exact versions."""

from __future__ import annotations

from packaging.version import Version

from hatch_torch.catalog.builds import known_releases
from hatch_torch.catalog.stack import (
    COMPANIONS,
    Tie,
    companion_spec,
    guard,
)
from hatch_torch.model.versions import allows, intersect, some_version
from hatch_torch.resolve.resolution import Resolution


def torch_spec(resolution: Resolution) -> str:
    """Return the hardware's bounds on torch, and other packages' where those exclude more.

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
    """Return whether a required companion fails beside a release, with no pin to tell uv so."""
    return any(
        COMPANIONS[name].tie is Tie.CATALOG
        and not some_version(intersect(spec, companion_spec(name, torch)))
        for name, spec in resolution.request.companions
    )


def companion_bound(name: str, resolution: Resolution) -> str:
    """Return the bounds that other packages put on a companion.

    The catalog's guard against a release for the wrong torch is added, unless it conflicts with
    them.
    """
    held, guarded = resolution.holds.get(name, ""), guard(name, resolution.version)
    required = dict(resolution.request.companions).get(name, "")
    agrees = some_version(intersect(held, required, guarded))
    return intersect(held, guarded) if agrees else held

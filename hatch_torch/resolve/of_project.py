"""A project's requirements, with its whole dependency graph."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings
from hatch_torch.resolve.graph.by_pip import PipWalk
from hatch_torch.resolve.graph.by_uv import UvLock
from hatch_torch.resolve.graph.declared import Declared
from hatch_torch.resolve.graph.types import Dependencies
from hatch_torch.resolve.prebuilt import Sources
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.uv.runner import uv_on_hand


def for_lock(
    project: Project,
    settings: Settings,
    lock: Lock,
    options: Sequence[str] = (),
    constraints: Sequence[str] = (),
) -> Requirements:
    """With the graph that plain uv would lock, given these options for `uv lock`."""
    requirements = Requirements.of(settings, project.needs(settings.packages))
    if not project.other_requirements:
        return requirements
    declared = Declared.of(project, sourced=project.sourced_names)
    dependencies: Dependencies
    if settings.offline:
        dependencies = declared.guess()
    elif uv := uv_on_hand():
        stubbed = settings.sources
        dependencies = UvLock(
            uv, project, lock, declared, stubbed=stubbed, options=options, constraints=constraints
        )
    elif find_spec("pip"):
        dependencies = PipWalk(sys.executable, declared)
    else:
        dependencies = declared
    upgrades = any(option.startswith("--upgrade") for option in options)
    sources = _sources(settings, keep={} if upgrades else lock.public_versions)
    return replace(requirements, dependencies=dependencies, sources=sources, hints_give_way=True)


def for_pip(project: Project, settings: Settings, constraints: Sequence[str] = ()) -> Requirements:
    """pip has no cheap way to resolve, so the table of extensions and `packages` stand in."""
    requirements = Requirements.of(settings, project.needs(settings.packages))
    dependencies = Declared.of(project, settings.packages).constrained(constraints)
    return replace(requirements, dependencies=dependencies, sources=_sources(settings, keep={}))


def _sources(settings: Settings, keep: dict[str, str]) -> Sources | None:
    reachable = {
        name: url
        for name, url in settings.sources.items()
        if url.startswith("file:") or not settings.offline
    }
    return Sources(reachable, keep) if reachable else None

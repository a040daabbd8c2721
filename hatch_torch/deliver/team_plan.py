"""Planning a shared lock's format 2 for a project, keeping what it can of the plan before."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from hatch_torch.base.errors import IndexFailure
from hatch_torch.base.python import running_python
from hatch_torch.catalog.builds import newest_python
from hatch_torch.deliver import origin
from hatch_torch.model.needs import name_of
from hatch_torch.model.versions import allows, numbers, release
from hatch_torch.project import forks, forwarders
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings
from hatch_torch.resolve import of_project
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.team import Team, TeamSearch
from hatch_torch.resolve.team_routes import TeamRoutes, route_team


class TeamPlan(NamedTuple):
    search: TeamSearch
    team: Team
    routes: TeamRoutes
    index_failure: IndexFailure | None = None  # why the catalog alone was used


def plan_team(project: Project, settings: Settings, lock_options: Sequence[str] = ()) -> TeamPlan:
    """`lock_options` are for `uv lock`, and say what may be upgraded."""
    try:
        return _plan(project, settings, lock_options)
    except IndexFailure as failure:
        if settings.index_url or project.shared_table.forwards:
            raise
        plan = _plan(project, settings._replace(offline=True), lock_options)
        return plan._replace(index_failure=failure)


def _plan(project: Project, settings: Settings, lock_options: Sequence[str]) -> TeamPlan:
    lock = Lock(project.lock_path)
    python, oldest = _pythons(project.requires_python)
    search = TeamSearch(
        Resolver.of(settings, may_fall_back=False),
        of_project.for_lock(project, settings, lock, lock_options),
        project.shared_table.backends,
        python=python,
        oldest_python=oldest,
    )
    kept = _kept_releases(project, lock, lock_options)
    team = search.run(Version(kept["torch"]) if "torch" in kept else None)
    needed = {*forks.needed_names(lock), *map(name_of, project.every_requirement)}
    return TeamPlan(search, team, route_team(team, kept, needed))


def _pythons(requires_python: str) -> tuple[int, int]:
    """The allowed minor version that is nearest to ours, and the oldest that we run on."""
    own = numbers(running_python())[1]
    known = range(numbers(origin.OLDEST_PYTHON)[1], max(own, newest_python()) + 1)
    allowed = [m for m in known if any(allows(requires_python, f"3.{m}.{n}") for n in range(30))]
    if not requires_python or not allowed:
        return own, own
    return min(allowed, key=lambda minor: abs(minor - own)), allowed[0]


def _kept_releases(project: Project, lock: Lock, lock_options: Sequence[str]) -> dict[str, str]:
    if "--upgrade" in lock_options or has_other_backends(project):
        return {}
    kept = forwarders.versions_in(project.root) or _locked_releases(lock)
    flag = "--upgrade-package="
    upgraded = {name_of(o.removeprefix(flag)) for o in lock_options if o.startswith(flag)}
    return {name: version for name, version in kept.items() if name not in upgraded}


def _locked_releases(lock: Lock) -> dict[str, str]:
    """Of each package, the newest that any platform or backend has."""
    entries = (entry for entry in lock.packages if "version" in entry)
    ordered = sorted(entries, key=lambda entry: release(entry["version"]))
    return {entry["name"]: entry["version"].partition("+")[0] for entry in ordered}


def has_other_backends(project: Project) -> bool:
    """Whether `backends` was edited since the forks were written."""
    table, lines = project.shared_table, forwarders.written_lines(project.root)
    return table.forwards and forks.backends_in(lines) != set(table.backends)

"""What a person must know about a team's release."""

from __future__ import annotations

from collections.abc import Iterator

from hatch_torch.adopt.editor import render
from hatch_torch.catalog.builds import INDEX_PLATFORMS, index_builds
from hatch_torch.catalog.stack import STACK
from hatch_torch.deliver.team_plan import TeamPlan
from hatch_torch.resolve.team import hardware_of


def notes(plan: TeamPlan) -> Iterator[str]:
    team = plan.team
    if plan.index_failure:
        yield f"{plan.index_failure.cause}, so the catalog alone was used."
    yield f"The team gets torch {team.release}: {', '.join(team.resolutions)}."
    if team.release < plan.search.newest.version:
        yield from _why_not_newer(plan)
    for family in team.lacking:
        yield f"No build of it serves {hardware_of(family[0])}, so they are left out."
    for backend in plan.search.named:
        if backend not in team.resolutions:
            yield f"{backend} has no build of it, so another for the same hardware takes its place."
    yield from _warnings(plan)


def outlook(plan: TeamPlan) -> Iterator[str]:
    release = plan.team.release
    yield "What each platform gets:"
    for platform in INDEX_PLATFORMS:
        known = {
            build.backend
            for build in index_builds(platform)
            if not build.by_amd and build.version == release
        }
        if backends := [backend for backend in plan.team.resolutions if backend in known]:
            yield f"  {platform:<15} {release} for {' or '.join(backends)}"
    yield f"  {'macos':<15} {release} from the default index"


def _why_not_newer(plan: TeamPlan) -> Iterator[str]:
    search, team = plan.search, plan.team
    newest = search.newest.version
    moved = search.moved_on(team)
    backends = [backend for backend in team.resolutions if backend not in moved.resolutions]
    if backends:
        lost = " and ".join(hardware_of(family[0]) for family in moved.lacking)
        yield (
            f"It is held back by {', '.join(backends)}, with no build of {newest}. For that one, "
            f"set `backends = {render(list(moved.resolutions))}` in [tool.hatch-torch], and run "
            f"`hatch-torch sync`.{f' That leaves out {lost}.' if lost else ''}"
        )
    if search.oldest_python_holds_back:
        yield f"{newest} has no wheel for Python {search.oldest.python}, in `requires-python`."
    elif not backends:
        yield f"To move on, towards {newest}, run `hatch-torch sync --upgrade-package torch`."
    if team.requirements.settled_limits:
        yield "The packages that need a newer torch are held back with it."


def _warnings(plan: TeamPlan) -> Iterator[str]:
    backends_by_text: dict[str, list[str]] = {}
    for backend, resolution in plan.team.resolutions.items():
        texts = resolution.choice.warnings
        if borrowed := plan.routes.borrowed.get(backend):
            texts = (f"`sources` has no {' or '.join(borrowed)}, so another backend's is locked.",)
        for text in texts:
            backends_by_text.setdefault(text, []).append(backend)
    for text, backends in backends_by_text.items():
        yield f"Warning, for {', '.join(backends)}: {text}"
    for name in sorted(plan.routes.unrouted & set(STACK)):
        yield f"Warning: no one {name} is on every backend, so it comes from the default index."

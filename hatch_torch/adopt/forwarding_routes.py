"""The workspace member that forks a shared lock by backend, and routes the stack in each fork."""

from __future__ import annotations

from typing import Any

from hatch_torch.adopt.editor import render
from hatch_torch.catalog.stack import COMPANIONS, Tie
from hatch_torch.deliver import origin
from hatch_torch.deliver.routes_package import index_names, index_table
from hatch_torch.model.markers import NEVER
from hatch_torch.model.routes import Segment
from hatch_torch.project import forks, forwarders
from hatch_torch.project.layout import ROUTES_MEMBER
from hatch_torch.resolve.team_routes import TeamRoutes

_HEADER = "# Written by hatch-torch. Edit [tool.hatch-torch] instead, and run `hatch-torch sync`."
_MAC, _NOT_MAC = "sys_platform == 'darwin'", "sys_platform != 'darwin'"
# Always true. uv quotes it when a requirement conflicts with the team's release.
_HINT = "implementation_name != 'to move torch, run hatch-torch sync'"


def pyproject(routes: TeamRoutes, requires_python: str) -> str:
    runs = ""  # on an older Python, everything is as it would be without us
    if origin.allows_older_python(requires_python):
        runs = f"python_version >= '{origin.OLDEST_PYTHON}'"

    def line(requirement: str, *terms: str) -> str:
        return f"{requirement}; {' and '.join(filter(None, [*terms, runs]))}"

    real = forks.marker_of_real_machines(routes.routes)
    # uv forks where one package, here any that is needed anyway, has several markers.
    # tool.uv.environments forks too, but then each fork must have a wheel of every package.
    forking = [*map(forks.marker_of, routes.routes), f"{_NOT_MAC} and {real}", f"{_MAC} and {real}"]
    # In a group, which uv reads when it has forked.
    routing = [line(requirement, NEVER, marker) for requirement, marker in _lines(routes, real)]
    segments = [Segment(forks.marker_of(name), route) for name, route in routes.routes.items()]
    names = index_names(segments)

    sources: dict[str, list[dict[str, str]]] = {}
    for marker, route in segments:
        for package in route:
            if package.index:
                source = {"index": names[package.index], "marker": marker}
                sources.setdefault(package.name, []).append(source)
    for name in routes.forwarded:
        sources[name].append({"path": name, "marker": f"{_NOT_MAC} and {real}"})

    entries: dict[str, Any] = {
        "project.name": ROUTES_MEMBER,
        "project.version": "1",
        "project.dependencies": [line("packaging", marker) for marker in forking],
        f"dependency-groups.{forwarders.ROUTES_GROUP}": routing,
        "tool.uv.package": False,
        "tool.uv.index": [index_table(index, name) for index, name in names.items()],
        **{f"tool.uv.sources.{name}": found for name, found in sorted(sources.items())},
    }
    lines = [f"{key} = {render(value, wrap=_is_long(value))}" for key, value in entries.items()]
    return "\n".join([_HEADER, *lines, ""])


def _is_long(value: object) -> bool:
    return isinstance(value, list) and len(value) > 1


def _lines(routes: TeamRoutes, real: str) -> list[tuple[str, str]]:
    """Requirements and their markers. A source applies only where a line names its package."""
    lines = []
    for name in routes.forwarded:
        each = {backend: route.get(name).requirement for backend, route in routes.routes.items()}
        if name == "torch":
            lines.append((next(iter(each.values())), _HINT))
        elif len(set(each.values())) == 1:
            lines.append((next(iter(each.values())), _NOT_MAC))
        else:
            lines += [(each[backend], forks.marker_of(backend)) for backend in each]
            lines.append((name, f"{_NOT_MAC} and {real}"))
    for name, spec in routes.on_macs.items():
        companion = COMPANIONS[name]
        may_go_astray = companion.tie is Tie.CATALOG or companion.unpinned_release
        if spec and may_go_astray and name in routes.forwarded:
            lines.append((name + spec, f"{_MAC} and {real}"))
    for backend, route in routes.routes.items():
        others = (package for package in route if package.name not in routes.forwarded)
        lines += [(package.requirement, forks.marker_of(backend)) for package in others]
    # These lines route nothing. They tell a build that the package was considered.
    return lines + [(name, "") for name in sorted(routes.unrouted)]

"""What the hook notices about a project that may suit this machine and trouble others."""

from __future__ import annotations

from packaging.version import Version

from hatch_torch.catalog.builds import builds_for
from hatch_torch.model.needs import name_of
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Route
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import ROUTES_PACKAGE, SELECTOR_NAME
from hatch_torch.project.project import Project


def floor_from_uv_add(checkout: Checkout, choice: Choice) -> list[str]:
    """`uv add torch` writes the release that it locked as the project's lower bound."""
    floor = f">={choice.torch}"
    if not any(need.name == "torch" and need.spec == floor for need in checkout.needs):
        return []
    builds = builds_for("linux-x86_64", checkout.machine.python)
    cuda = [b for b in builds if b.device == "cuda" and b.is_published and b.code]
    allowed = [build for build in cuda if build.version >= Version(choice.torch)]
    if not allowed:
        return []
    oldest_card = min(int(code) for build in allowed for code in build.code)
    wider = [build.version for build in cuda if min(map(int, build.code)) < oldest_card]
    if not wider:
        return []
    return [
        f"`uv add` wrote torch{floor}, which shuts out NVIDIA cards below compute capability "
        f"{oldest_card / 10}. To let teammates and users have those, run "
        f"`uv add 'torch>={max(wider)}'`."
    ]


def met_before_their_route(project: Project, route: Route) -> list[str]:
    """uv checks a lock in name order, and does not trust an index that it has not yet met."""
    routed = {package.name for package in route if package.index}
    required = routed & set(map(name_of, project.other_requirements))
    early = sorted(name for name in required if name < ROUTES_PACKAGE)
    if not early or project.name == SELECTOR_NAME:
        return []
    return [
        f"Because of {' and '.join(early)}, uv resolves again at every sync in this layout, and "
        "--locked may fail. Run `hatch-torch init --selector`."
    ]


def unwatched_members(project: Project) -> list[str]:
    """Members whose changes uv would not tell the hook of, since they came after `init`."""
    others = [member for member in project.family[1:] if member is not project]
    if not others or (project.name != SELECTOR_NAME and project is not project.workspace):
        return []
    keys = project.get("tool", "uv", "cache-keys") or []
    patterns = [key if isinstance(key, str) else key.get("file") for key in keys]
    watched = {path for pattern in filter(None, patterns) for path in project.matching(pattern)}
    unwatched = [member.name for member in others if member.root / "pyproject.toml" not in watched]
    if not unwatched:
        return []
    return [
        f"uv's cache keys leave out {', '.join(unwatched)}, so the hook runs at every sync. "
        "Run `hatch-torch init` to add them."
    ]

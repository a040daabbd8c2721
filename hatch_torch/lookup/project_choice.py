"""What a project would get today, and how that stands to its lock."""

from __future__ import annotations

from hatch_torch.catalog.builds import known_releases
from hatch_torch.catalog.stack import INDEX_ONLY, STACK
from hatch_torch.deliver import in_place, shared_lock
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Route
from hatch_torch.model.versions import allows
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.project import Project
from hatch_torch.project.python import project_python
from hatch_torch.resolve import of_project
from hatch_torch.resolve.demands import Demand
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.resolver import Resolver


def checkout_of(project: Project, *, offline: bool) -> Checkout:
    return Checkout(project, project.settings(offline=offline), project_python(project))


def choose(checkout: Checkout, resolver: Resolver) -> tuple[Choice, list[Demand]]:
    """The choice, and the demands that had a say in it."""
    project = checkout.project
    if project.layout is Layout.IN_PLACE:
        return in_place.pick(checkout).choice, []
    is_shared = project.layout is Layout.SHARED_LOCK and checkout.lock.path.is_file()
    if is_shared and (picked := shared_lock.pick(checkout)):
        return picked.because("This is the best of the builds in the shared lock."), []
    locked = locked_choice(checkout)
    if locked and checkout.settings.backend == "locked":
        return locked, []

    requirements = of_project.for_lock(project, checkout.settings, checkout.lock)
    resolution = resolver.resolve(requirements, checkout.machine)
    choice = resolution.choice
    if checkout.settings.offline and requirements.dependencies:
        choice = choice.because("Offline, so other packages' requirements were not considered.")
    if locked and locked.label != choice.label:
        choice = choice.because(
            f"uv.lock has {locked.label}, which runs here and is kept. To move on, run "
            "`hatch-torch sync --upgrade-package torch`."
        )
    if held := _held(checkout.locked_route):
        choice = choice.because(
            f"For other packages' sake, the routes in uv.lock hold {', '.join(held)}. Bare "
            "`uv lock --upgrade` may stay within that; `hatch-torch sync --upgrade` plans afresh."
        )
    return choice, [demand for demand in resolution.demands if _has_a_say(demand)]


def _held(route: Route) -> list[str]:
    """The bounds in a route that could keep an upgrade back."""
    held = [route.torch] if route.torch.hardware_spec is not None else []
    others = (p for p in route if p.name not in (*STACK, "numpy"))
    held += [p for p in others if p.spec and not INDEX_ONLY.fullmatch(p.name)]
    return [package.requirement for package in held]


def _has_a_say(demand: Demand) -> bool:
    return bool(demand.cuda) or not allows(demand.torch, max(known_releases()))

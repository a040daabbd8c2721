"""Staying on the release of torch that a lock has."""

from __future__ import annotations

from dataclasses import replace

from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Index, Route, Slot
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.lock import LockedPackage
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.routing import route_for


def at_release(
    torch: LockedPackage | None, newest: Resolution, requirements: Requirements
) -> Resolution | None:
    """The locked release, if it serves the GPUs and the packages as well as the newest does."""
    if not torch:
        return None
    same = Resolver.after(newest).attempt(requirements.within(f"=={torch.public}"), newest.machine)
    if same is None or not same.serves_as_well_as(newest) or same.faults > newest.faults:
        return None
    # Settled requirements know nothing of the steps back that led to them.
    choice = same.choice.because(*newest.stepped_back)
    return replace(same, choice=choice, stepped_back=newest.stepped_back)


def would_move(checkout: Checkout, staying: Resolution, newest: Resolution) -> bool:
    """Whether uv would leave the release of a lock that has no routes yet."""
    if checkout.lock.routes_version or staying.version == newest.version:
        return False
    url, slot = staying.choice.index_url, Slot.of(staying.machine)
    return url != PYPI and not checkout.lock.find("torch", slot, Index(url))


def pinned(resolution: Resolution) -> Route:
    """uv carries no version from one index to another unless it is pinned.

    The hardware's bounds are noted apart, so that any machine's next plan takes the pin out.
    """
    route = route_for(resolution)
    torch = replace(route.torch, spec=f"=={resolution.version}", hardware_spec=route.torch.bounds)
    return Route.of([*route, torch])

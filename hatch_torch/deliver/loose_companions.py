"""Bounding a companion that uv paired with the wrong torch, as it may where none is required."""

from __future__ import annotations

from packaging.version import Version

from hatch_torch.catalog.stack import COMPANIONS, NO_RELEASE, Companion, Tie, companion_spec, guard
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Routes
from hatch_torch.model.versions import allows, release
from hatch_torch.project.checkout import Checkout


def with_loose_companions_bounded(checkout: Checkout, locked: Choice) -> Routes:
    """The locked routes, with this machine's mended wherever it stands."""
    old = new = checkout.locked_route
    torch = release(locked.torch)
    for companion in COMPANIONS.values():
        if old and _is_mismatched(companion, torch, checkout):
            new = new.with_spec(companion.name, guard(companion.name, torch))
    return {
        slot: new if slot.platform == checkout.slot.platform and route == old else route
        for slot, route in checkout.locked_routes.items()
    }


def _is_mismatched(companion: Companion, torch: Version, checkout: Checkout) -> bool:
    locked, matching = checkout.locked(companion.name), companion_spec(companion.name, torch)
    if not locked or matching == NO_RELEASE or allows(matching, locked.public):
        return False
    has_no_pin = companion.tie is Tie.CATALOG or locked.public == companion.unpinned_release
    return has_no_pin and checkout.lock.is_needed(companion.name)

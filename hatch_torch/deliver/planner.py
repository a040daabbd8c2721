"""The routes for uv: those of the lock for as long as they stand, and else new ones."""

from __future__ import annotations

from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.deliver import routes_version
from hatch_torch.deliver.loose_companions import with_loose_companions_bounded
from hatch_torch.deliver.plan import Plan
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.model.results import Choice
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.remembered import route_fingerprint
from hatch_torch.resolve.locked import locked_choice

_UNCHECKED = (
    "The requirements changed, and without the index the routes in uv.lock were kept as they are. "
    "When it can be reached, run `hatch-torch sync --upgrade-package torch`."
)


def plan_routes(checkout: Checkout, command: UvCommand) -> Plan:
    locked = locked_choice(checkout)  # None if it does not suit this machine
    changed = routes_version.project_changed(checkout)
    if command.asserts_the_lock and checkout.lock.routes_version in routes_version.UNSETTLED:
        changed = False  # uv compares the requirements itself, and the routes can settle later
    if locked and not changed and (checkout.settings.offline or not command.upgrades):
        return _reuse(checkout, locked, checkout.lock.routes_version or "")
    if locked and checkout.settings.offline:
        return _reuse_unchecked(checkout, locked)

    from hatch_torch.deliver.new_routes import NewRoutes  # most builds need none of this

    try:
        plan = NewRoutes(checkout, command, locked, project_changed=changed).plan()
    except IndexFailure:
        if not locked or routes_version.stack_needs_changed(checkout):
            raise
        return _reuse_unchecked(checkout, locked)  # as plain uv would go on with its lock
    for_the_hardware = not locked and not changed and plan.routes != checkout.locked_routes
    if for_the_hardware and command.asserts_the_lock:
        raise HatchTorchError(_unsuited(checkout, plan.choice))
    return plan


def _unsuited(checkout: Checkout, needed: Choice) -> str:
    """In place of uv's list of the markers that differ."""
    locked = checkout.locked("torch")
    has = f"torch {locked.version}" if locked else "no torch"
    needs = needed.label
    if locked and locked.version == needed.label:
        needs = f"it by other routes, from {needed.index_url}"
    return (
        f"uv.lock has {has} for {checkout.slot.platform}, and this machine needs {needs}. "
        "So the lock needs to be updated, which --locked forbids.\n"
        "To give each machine its build from one lock, run `hatch-torch init --shared-lock`.\n"
        "To install the locked build all the same, set HATCH_TORCH_BACKEND=locked."
    )


def _reuse_unchecked(checkout: Checkout, locked: Choice) -> Plan:
    # uv is about to solve the other requirements within these routes, so teammates may rely on
    # them. A change to the stack is left for the next build that can see the index.
    if routes_version.stack_needs_changed(checkout):
        version = checkout.lock.routes_version or ""
    else:
        version = routes_version.current(checkout)
    return _reuse(checkout, locked.warn(_UNCHECKED), version)


def _reuse(checkout: Checkout, locked: Choice, version: str) -> Plan:
    routes, last = checkout.locked_routes, checkout.last
    if checkout.settings.backend != "locked":
        routes = with_loose_companions_bounded(checkout, locked)
    planned_here = last.route == route_fingerprint(checkout.locked_route)
    stepped_back = tuple(last.stepped_back) if planned_here else ()
    return Plan(locked, routes, version, f"=={locked.torch}", last.fell_back, stepped_back)

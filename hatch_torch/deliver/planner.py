"""The routes for uv: this platform's by its hardware, the others' as the lock has them."""

from __future__ import annotations

import os
from itertools import product
from typing import NamedTuple

from hatch_torch.base.errors import IndexFailure
from hatch_torch.deliver import routes_package
from hatch_torch.deliver.loose_companions import with_loose_companions_bounded
from hatch_torch.deliver.other_platforms import OtherPlatforms
from hatch_torch.model import markers
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.model.routes import Route, Routes, Slot
from hatch_torch.model.versions import allows
from hatch_torch.project.checkout import Checkout
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.routing import route_for
from hatch_torch.resolve.torch_index import TorchIndex

# Private, between `hatch-torch sync` and the hook: carry the locked version to a new backend.
KEEP_VERSION = "_HATCH_TORCH_KEEP_VERSION"


class Plan(NamedTuple):
    choice: Choice
    routes: Routes
    version: str  # of the routes' package
    accepts: str  # the versions of torch that uv may end up with
    fell_back: str | None = None


class Planner:
    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.requirements = Requirements.of_checkout(checkout)
        self.version = routes_package.version_for(checkout)
        self.project_changed = self.version != checkout.lock.routes_version
        self.locked = locked_choice(checkout)  # None if it does not suit this machine
        self.is_routed = checkout.locked_route.torch.index is not None

    def plan(self) -> Plan:
        if self.locked and self._must_reuse_locked_routes():
            return self._reuse(self.locked)
        return self._plan_anew()

    @property
    def _locked_elsewhere(self) -> bool:
        """On a teammate's mirror, or PyPI after a fallback. That stays until one is named here."""
        if not self.locked:
            return False
        ours = TorchIndex.of(self.checkout.settings)
        return self.locked.index_url != ours.url(self.locked.backend, self.checkout.machine.os)

    def _must_reuse_locked_routes(self) -> bool:
        settings = self.checkout.settings
        if not self.project_changed or settings.backend == "locked":
            return True
        # New routes need the index's listing.
        return settings.offline or (self._locked_elsewhere and self.is_routed)

    def _reuse(self, locked: Choice) -> Plan:
        checkout = self.checkout
        routes = checkout.locked_routes
        if checkout.settings.backend != "locked":
            routes = with_loose_companions_bounded(checkout, locked)
        version = checkout.lock.routes_version or self.version
        return Plan(locked, routes, version, f"=={locked.torch}", checkout.last.fell_back)

    def _plan_anew(self) -> Plan:
        checkout, locked = self.checkout, self.locked
        requirements = self.requirements.preferring(self._backend_to_stay_on())
        newest = self._resolver().resolve(requirements, checkout.machine)

        changes_backend = not locked and KEEP_VERSION in os.environ
        staying = None
        if locked or changes_backend:
            staying = self._at_locked_version(newest, requirements)
        resolution = staying or newest

        version = self.version
        routes = self._for_this_platform(resolution, hold_version=staying is not None)
        if changes_backend and staying:
            routes = _pinned(routes, checkout.slot, staying.choice.torch)
            version = routes_package.PINNED_VERSION
        others = OtherPlatforms(
            checkout, self.requirements, resolution.resolver, project_changed=self.project_changed
        )
        routes.update(others.routes())
        if routes[checkout.slot].torch.index and self._default_index_lacks_torch(resolution):
            routes = _lent_to_the_unrouted(routes, checkout.slot, checkout.pythons)

        fell_back = checkout.last.fell_back if self._locked_elsewhere else resolution.fell_back
        if locked and locked.backend == resolution.choice.backend:
            return Plan(locked, routes, version, f"=={locked.torch}", fell_back)
        return Plan(resolution.choice, routes, version, resolution.choice.bounds, fell_back)

    def _resolver(self) -> Resolver:
        if self._locked_elsewhere:
            return Resolver(TorchIndex(PYPI))
        # A passing fault must not move a routed lock to PyPI.
        return Resolver.of(self.checkout.settings, may_fall_back=not self.is_routed)

    def _backend_to_stay_on(self) -> str | None:
        """An edit to the requirements is no reason to leave the backend."""
        torch = self.checkout.locked_torch
        if torch and self.project_changed and not self.checkout.wants_fresh_choice:
            return torch.backend
        return None

    def _at_locked_version(
        self, newest: Resolution, requirements: Requirements
    ) -> Resolution | None:
        """The locked release, on a backend that serves the GPUs as well as the newest does."""
        torch = self.checkout.locked_torch
        if not torch:
            return None
        same = newest.resolver.attempt(requirements.within(f"=={torch.public}"), newest.machine)
        if same is None or same.choice.device != newest.choice.device:
            return None
        return same if same.choice.left_out == newest.choice.left_out else None

    def _for_this_platform(self, resolution: Resolution, *, hold_version: bool) -> Routes:
        """A lock serves every Python that the project allows, and a backend may lack some."""
        platform, own = self.checkout.slot
        choice, resolver = resolution.choice, resolution.resolver
        free = self.requirements.preferring(choice.backend)
        wanted = free.within(f"=={choice.torch}") if hold_version else free

        routes = {self.checkout.slot: route_for(resolution)}
        for minor in self.checkout.pythons:
            slot = Slot(platform, minor)
            machine = resolution.machine._replace(python=slot.python)
            if minor < own:
                older = resolver.attempt(wanted, machine) or resolver.attempt(free, machine)
                if older:
                    routes[slot] = route_for(older)
            elif minor > own:
                newer = resolver.attempt(wanted, machine)
                if newer and newer.choice.index_url == choice.index_url:
                    routes[slot] = route_for(newer)
                else:  # no wheel for a new Python yet: uv does not mind, and a fork is saved
                    routes[slot] = routes[Slot(platform, minor - 1)]
        return routes

    def _default_index_lacks_torch(self, resolution: Resolution) -> bool:
        """A company's own default index may leave torch out. When in doubt, it has it."""
        checkout, request = self.checkout, resolution.request
        url = checkout.project.workspace.default_index
        if not url or checkout.settings.offline:
            return Slot(markers.OTHER, checkout.slot.minor) in checkout.locked_routes
        try:
            for name, spec in (("torch", request.torch), *request.companions):
                files = resolution.index.reader.page(url, name).files
                if not any(allows(spec, file.public) for file in files):
                    return True
        except IndexFailure:
            pass
        return False


def _pinned(routes: Routes, own: Slot, torch: str) -> Routes:
    """uv does not carry a version from one index to another unless it is pinned."""
    return {
        slot: route.with_spec("torch", f"=={torch}") if route == routes[own] else route
        for slot, route in routes.items()
    }


def _lent_to_the_unrouted(routes: Routes, own: Slot, pythons: range) -> Routes:
    """uv must resolve every platform, so the ones with no index of their own borrow ours."""
    everywhere = (Slot(*pair) for pair in product(markers.PLATFORMS, pythons))
    unrouted = [slot for slot in everywhere if not routes.get(slot, Route()).torch.index]
    return {**routes, **dict.fromkeys(unrouted, routes[own])}

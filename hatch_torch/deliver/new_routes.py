"""Planning routes anew: this platform's by its hardware, the others' from what the lock has."""

from __future__ import annotations

import os
from dataclasses import replace

from hatch_torch.catalog.builds import builds_for, known_backends
from hatch_torch.deliver import inherited, routes_version
from hatch_torch.deliver.lending import lend
from hatch_torch.deliver.other_platforms import OtherPlatforms
from hatch_torch.deliver.plan import Plan
from hatch_torch.deliver.releases import at_release, pinned, would_move
from hatch_torch.deliver.uv_command import KEEP_VERSION, UvCommand
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Routes, Slot
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.lock import LockedPackage
from hatch_torch.project.remembered import read_use
from hatch_torch.resolve import of_project
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.routing import route_for
from hatch_torch.resolve.torch_index import TorchIndex


class NewRoutes:
    def __init__(
        self,
        checkout: Checkout,
        command: UvCommand,
        locked: Choice | None,
        *,
        project_changed: bool,
    ) -> None:
        """`locked` is the lock's build, if that suits this machine."""
        self.checkout, self.command, self.locked = checkout, command, locked
        self.project_changed = project_changed
        self.outdated = project_changed or command.upgrades
        self.requirements = of_project.for_lock(
            checkout.project, checkout.settings, checkout.lock, command.lock_options
        )
        self.version = routes_version.current(checkout)
        self.is_retry = checkout.lock.routes_version == routes_version.PROVISIONAL
        self.keeps_releases = not (command.upgrades_torch or self.is_retry)

    def plan(self) -> Plan:
        if self.locked and self.checkout.settings.backend == "locked":
            return self._on_the_locked_backends(self.locked)
        checkout = self.checkout
        newest, requirements = self._newest()
        changes_backend = not self.locked and KEEP_VERSION in os.environ
        is_first = not checkout.lock.routes_version
        staying = None
        if (self.locked or changes_backend or is_first) and self.keeps_releases:
            staying = at_release(self._locked_torch(checkout.slot), newest, requirements)
        resolution = staying or newest

        pin = staying is not None and (changes_backend or would_move(checkout, staying, newest))
        routes = self._for_this_platform(resolution, requirements, stay=bool(staying), pin=pin)
        others = self._others(Resolver.after(resolution))
        routes.update(others.routes(self._backend_for_images()))
        version = routes_version.PROVISIONAL if resolution.is_provisional else self.version
        if pin or others.has_pinned:
            version = routes_version.PINNED
        routes = lend(routes, checkout, resolution)
        is_as_locked = routes == checkout.locked_routes and not self.project_changed
        if is_as_locked:
            version = checkout.lock.routes_version or version  # which an older release may spell

        choice, accepts = resolution.choice, resolution.choice.bounds
        if self.locked and self.locked.label == choice.label:
            kept = f"{choice.label} is what uv.lock has, and it runs here."
            reasons = self.locked.reasons if is_as_locked else (kept, *choice.reasons[1:])
            choice = choice._replace(reasons=reasons)
        fell_back = checkout.last.fell_back if self.locked_elsewhere else resolution.fell_back
        if fell_back:
            choice = choice.warn(fell_back)
        return Plan(choice, routes, version, accepts, fell_back, resolution.stepped_back)

    def _on_the_locked_backends(self, locked: Choice) -> Plan:
        """An update bot has no say in the hardware, but what holds torch must follow its change."""
        resolver = Resolver.of(self.checkout.settings, may_fall_back=False)
        routes = self._others(resolver).carried_routes()
        return Plan(locked, routes, self.version, "", self.checkout.last.fell_back)

    def _others(self, resolver: Resolver) -> OtherPlatforms:
        requirements = self.requirements.settled({})
        return OtherPlatforms(
            self.checkout, requirements, resolver, outdated=self.outdated, stay=self.keeps_releases
        )

    @property
    def locked_elsewhere(self) -> bool:
        """On a teammate's mirror, or PyPI after a fallback. That stays until one is named here."""
        if not self.locked:
            return False
        ours = TorchIndex.of(self.checkout.settings)
        return self.locked.index_url != ours.url(self.locked.backend, self.checkout.machine.os)

    def _newest(self) -> tuple[Resolution, Requirements]:
        """The newest build here, and the requirements under which that graph is settled."""
        checkout, settings = self.checkout, self.checkout.settings
        requirements = self.requirements.preferring(self._backend_to_stay_on())
        if self.locked and self.locked_elsewhere:
            resolver = Resolver(TorchIndex.around(self.locked.index_url))
        else:  # a passing fault must not move a routed lock to PyPI
            resolver = Resolver.of(settings, may_fall_back=not checkout.locked_route.torch.index)

        for_images, here = self._backend_for_images(), checkout.machine
        builds = builds_for(here.platform, here.python)
        if for_images in known_backends() and all(b.backend != for_images for b in builds):
            requirements = replace(requirements, backend="auto")
        newest = resolver.resolve(requirements, here)
        if requirements.backend != self.requirements.backend:
            note = f"{here.platform} has no {for_images}, so that was locked for Linux alone."
            newest = replace(newest, choice=newest.choice.warn(note))
        return newest, requirements.settled(newest.limits)

    def _backend_for_images(self) -> str | None:
        """A backend named on Windows or macOS is also meant for the Linux images built there."""
        checkout, named = self.checkout, self.checkout.settings.named_backend
        if checkout.machine.os == "linux" or named == read_use(checkout.project.root).backend:
            return None
        return None if named in ("cpu", "mps") else named

    def _backend_to_stay_on(self) -> str | None:
        """Neither an edit nor uv's own upgrade is a reason to leave the backend."""
        torch, command = self.checkout.locked_torch, self.command
        afresh = self.checkout.wants_fresh_choice or (
            command.is_our_sync and command.upgrades_torch
        )
        if afresh or self.is_retry:
            return None
        if torch and self.outdated:
            return torch.backend
        return inherited.backend(self.checkout, self.checkout.slot)

    def _locked_torch(self, slot: Slot) -> LockedPackage | None:
        return inherited.locked_torch(self.checkout, slot) or self.checkout.locked("torch", slot)

    def _for_this_platform(
        self, resolution: Resolution, requirements: Requirements, *, stay: bool, pin: bool
    ) -> Routes:
        """A lock serves every Python that the project allows, and a backend may lack some."""
        platform, own = self.checkout.slot
        choice, resolver = resolution.choice, Resolver.after(resolution)
        free = requirements.preferring(choice.backend)

        routes: Routes = {}
        for minor in self.checkout.pythons:
            slot = Slot(platform, minor)
            machine = resolution.machine._replace(python=slot.python)
            locked = self._locked_torch(slot) if minor < own else None
            release = locked.public if locked else choice.torch
            wanted = free.within(f"=={release}") if stay else free
            found = resolution if minor == own else resolver.attempt(wanted, machine)
            if minor > own and not (found and found.choice.index_url == choice.index_url):
                # No wheel for a new Python yet: uv does not mind, and a fork is saved.
                routes[slot] = routes[Slot(platform, minor - 1)]
            elif found:
                routes[slot] = pinned(found) if pin else route_for(found)
            elif stay and (other := resolver.attempt(free, machine)):
                routes[slot] = route_for(other)
        return routes

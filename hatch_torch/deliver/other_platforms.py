"""The routes for the platforms whose hardware cannot be seen from here."""

from __future__ import annotations

from dataclasses import replace

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.catalog.builds import PLATFORMS
from hatch_torch.model.backends import in_url
from hatch_torch.model.routes import Route, RoutedPackage, Routes, Slot
from hatch_torch.model.versions import release
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.lock import LockedPackage
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.routing import route_for

_LINUX = ("linux-x86_64", "linux-aarch64")


class OtherPlatforms:
    def __init__(
        self,
        checkout: Checkout,
        requirements: Requirements,
        resolver: Resolver,
        *,
        project_changed: bool,
    ) -> None:
        self.checkout, self.requirements, self.resolver = checkout, requirements, resolver
        self.project_changed = project_changed

    def routes(self) -> Routes:
        routes: Routes = {}
        for platform in PLATFORMS:
            if platform == self.checkout.slot.platform:
                continue
            route = None
            for minor in self.checkout.pythons:
                slot = Slot(platform, minor)
                # A new Python with no wheel yet keeps the route of the one before.
                route = self._carried(slot) or self._placeholder(slot) or route
                if route:
                    routes[slot] = route
        return routes

    def _carried(self, slot: Slot) -> Route | None:
        """A teammate's locked route, changed only as far as it must be."""
        route = self.checkout.locked_routes.get(slot)
        if not route:
            return None
        index = route.torch.index
        locked = self.checkout.lock.find("torch", slot, index)
        backend = index and (locked.backend if locked else in_url(index.url))
        if not index or not backend:  # the default index, with bounds
            return route if self._still_fits(locked, slot) else None

        if index.url == self.resolver.index.url(backend, slot.bare_machine.os):
            return self._planned(slot, backend, route.torch) if self.project_changed else route
        if self.checkout.settings.index_url or self.checkout.wants_fresh_choice:
            # Their index may be out of reach from here, and uv must resolve every platform.
            return self._planned(slot, backend, route.torch)
        return route if not self.project_changed or self._still_fits(locked, slot) else None

    def _still_fits(self, locked: LockedPackage | None, slot: Slot) -> bool:
        request = self.requirements.request_for(slot.bare_machine)
        return not locked or not request.excludes(release(locked.version))

    def _placeholder(self, slot: Slot) -> Route | None:
        """PyPI suits Windows and macOS until someone there says otherwise. Linux gets cpu."""
        if slot.platform not in _LINUX:
            return None
        own = self.checkout.slot.platform
        # A mirror may have only one architecture's wheels, and any route beats PyPI's CUDA build.
        nearest = Slot(own if own in _LINUX else _LINUX[0], slot.minor)
        return self._planned(slot, "cpu") or self._planned(nearest, "cpu")

    def _planned(self, slot: Slot, backend: str, old: RoutedPackage | None = None) -> Route | None:
        """`old` is torch as it was routed. Only its bounds know the teammate's hardware."""
        if self.resolver.index.is_pypi:
            return None
        requirements = self.requirements.on(backend).within(old.spec if old else "")
        try:
            resolution = self.resolver.resolve(requirements, slot.bare_machine)
            if old:
                choice = resolution.choice._replace(bounds=old.spec, extras=old.extras)
                resolution = replace(resolution, choice=choice)
            return route_for(resolution)
        except HatchTorchError:
            if old and self.resolver.index.reader.failed:
                raise  # a teammate's route is not dropped over a passing fault
            return None

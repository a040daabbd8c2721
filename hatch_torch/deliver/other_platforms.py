"""The routes for the platforms whose hardware cannot be seen from here."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.catalog.builds import PLATFORMS
from hatch_torch.deliver import inherited
from hatch_torch.deliver.releases import at_release, pinned, would_move
from hatch_torch.model.backends import in_url
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Route, RoutedPackage, Routes, Slot
from hatch_torch.project.checkout import Checkout
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.routing import route_for
from hatch_torch.resolve.torch_index import TorchIndex

_LINUX = ("linux-x86_64", "linux-aarch64")


class OtherPlatforms:
    def __init__(
        self,
        checkout: Checkout,
        requirements: Requirements,
        resolver: Resolver,
        *,
        outdated: bool,
        stay: bool = True,
    ) -> None:
        """`outdated` says that the locked routes were made for other requirements.

        `stay` keeps each platform on its locked release where that still fits.
        """
        self.checkout, self.requirements, self.resolver = checkout, requirements, resolver
        self.outdated, self.stay = outdated, stay
        self.has_pinned = False
        self._resolver_at = cache(lambda url: Resolver(TorchIndex.around(url)))

    def routes(self, for_images: str | None = None) -> Routes:
        """`for_images` is a backend that Linux should get, unless it has a GPU's route already."""
        routes: Routes = {}
        for platform in PLATFORMS:
            if platform == self.checkout.slot.platform:
                continue
            route = None
            for minor in self.checkout.pythons:
                slot = Slot(platform, minor)
                named = None
                if for_images and platform in _LINUX and self._backend(slot) in (None, "cpu"):
                    named = self._planned(slot, for_images)
                # A new Python with no wheel yet keeps the route of the one before.
                route = named or self._carried(slot) or self._first(slot) or route
                if route:
                    routes[slot] = route
        return routes

    def carried_routes(self) -> Routes:
        """Every locked route, this platform's too, each on the backend that it has."""
        routes: Routes = {}
        for slot, locked in sorted(self.checkout.locked_routes.items()):
            before = routes.get(Slot(slot.platform, slot.minor - 1))
            routes[slot] = self._carried(slot) or before or locked
        return routes

    def _backend(self, slot: Slot) -> str | None:
        index = self.checkout.locked_routes.get(slot, Route()).torch.index
        if not index:
            return None
        locked = self.checkout.lock.find("torch", slot, index)
        return locked.backend if locked else in_url(index.url)

    def _carried(self, slot: Slot) -> Route | None:
        """A teammate's locked route, changed only as far as it must be."""
        route, backend = self.checkout.locked_routes.get(slot), self._backend(slot)
        if not route:
            return None
        url = route.torch.index.url if route.torch.index else PYPI
        if backend and url == self.resolver.index.url(backend, slot.bare_machine.os):
            return self._planned(slot, backend, route.torch) if self.outdated else route
        if backend and (self.checkout.settings.index_url or self.checkout.wants_fresh_choice):
            # Their index may be out of reach from here, and uv must resolve every platform.
            return self._planned(slot, backend, route.torch)
        if not self.outdated:
            return route
        try:
            return self._route(self._resolver_at(url), slot, backend or "cpu", route.torch)
        except IndexFailure:  # only uv may have its credentials
            return route
        except HatchTorchError:
            return None

    def _first(self, slot: Slot) -> Route | None:
        by_hand = inherited.backend(self.checkout, slot)
        return (self._planned(slot, by_hand) if by_hand else None) or self._placeholder(slot)

    def _placeholder(self, slot: Slot) -> Route | None:
        """PyPI suits Windows and macOS until someone there says otherwise. Linux gets cpu."""
        if slot.platform not in _LINUX:
            return None
        own = self.checkout.slot.platform
        # A mirror may have only one architecture's wheels, and any route beats PyPI's CUDA build.
        nearest = Slot(own if own in _LINUX else _LINUX[0], slot.minor)
        return self._planned(slot, "cpu") or self._planned(nearest, "cpu")

    def _planned(self, slot: Slot, backend: str, old: RoutedPackage | None = None) -> Route | None:
        """On this machine's index."""
        if self.resolver.index.is_pypi:
            return None
        try:
            return self._route(self.resolver, slot, backend, old)
        except HatchTorchError:
            if old and self.resolver.index.reader.failed:
                raise  # a teammate's route is not dropped over a passing fault
            return None

    def _route(
        self, resolver: Resolver, slot: Slot, backend: str, old: RoutedPackage | None
    ) -> Route:
        """`old` is torch as it was routed. Only its bounds know the teammate's hardware."""
        requirements = self.requirements.on(backend).within(old.bounds if old else "")
        resolution = newest = resolver.resolve(requirements, slot.bare_machine)
        locked = self.checkout.locked("torch", slot) if old else None
        locked = locked or inherited.locked_torch(self.checkout, slot)
        if self.stay and locked and locked.public != newest.choice.torch:
            resolution = at_release(locked, newest, requirements) or newest
        if would_move(self.checkout, resolution, newest):
            self.has_pinned = True
            return pinned(resolution)
        if old:
            choice = resolution.choice._replace(bounds=old.bounds, extras=old.extras)
            resolution = replace(resolution, choice=choice)
        return route_for(resolution)

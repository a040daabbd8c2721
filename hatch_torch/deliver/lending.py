"""uv must resolve every platform, so those that have nowhere to get a package borrow our route."""

from __future__ import annotations

from itertools import product

from hatch_torch.base.errors import IndexFailure
from hatch_torch.model import markers
from hatch_torch.model.routes import Route, Routes, Slot
from hatch_torch.model.versions import allows
from hatch_torch.project.checkout import Checkout
from hatch_torch.resolve.resolution import Resolution


def lend(routes: Routes, checkout: Checkout, resolution: Resolution) -> Routes:
    own, lent = routes[checkout.slot], dict(routes)
    everywhere = [Slot(*pair) for pair in product(markers.PLATFORMS, checkout.pythons)]
    if own.torch.index and _default_index_lacks_torch(checkout, resolution):
        unrouted = (slot for slot in everywhere if not routes.get(slot, Route()).torch.index)
        lent.update(dict.fromkeys(unrouted, own))
    for package in map(own.get, checkout.settings.sources):
        if package.index and not checkout.lock.has_from_default_index(package.name):
            for slot in everywhere:
                route = lent.get(slot, Route())
                if not route.get(package.name).index:
                    lent[slot] = Route.of([*route, package])
    return lent


def _default_index_lacks_torch(checkout: Checkout, resolution: Resolution) -> bool:
    """A company's own default index may leave torch out. When in doubt, it has it."""
    url, request = checkout.project.workspace.default_index, resolution.request
    if not url or checkout.settings.offline:
        elsewhere = checkout.locked_routes.get(Slot(markers.OTHER, checkout.slot.minor), Route())
        return bool(elsewhere.torch.index)
    reader = resolution.index.reader
    try:
        for name, spec in (("torch", request.torch), *request.companions):
            if not any(allows(spec, file.public) for file in reader.page(url, name).files):
                return True
    except IndexFailure:
        pass
    return False

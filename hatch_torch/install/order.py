"""What a wishlist comes to in one environment: keep torch or replace it, and with which pins."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.catalog.stack import COMPANIONS, INDEX_ONLY, STACK, TRITON, TRITONS, companion_spec
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import Torch, find_torch
from hatch_torch.install.stock import Stock
from hatch_torch.model.machine import Machine
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.project.settings import Settings
from hatch_torch.project.wishlist import Wish, Wishlist
from hatch_torch.resolve.of_wishlist import WishlistResolver
from hatch_torch.resolve.pinning import Pin, pin_for, pins_for
from hatch_torch.resolve.resolution import Resolution


@dataclass
class Order:
    """What the installer is to be told."""

    wishes: list[Wish] = field(default_factory=list)  # the user's own that still stand
    required: list[Pin] = field(default_factory=list)
    limits: list[Pin] = field(default_factory=list)  # for whatever else turns out to be needed
    reinstall: list[str] = field(default_factory=list)
    choice: Choice | None = None  # None if no torch was chosen
    kept: Torch | None = None
    graph: Collection[str] = ()  # the names that the wishes lead to, as far as is known
    is_settled: bool = True  # False if a passing fault had a say in it
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not self.required and all(wish.entry.is_constraint for wish in self.wishes)


class OrderPlanner:
    def __init__(
        self,
        wishlist: Wishlist,
        environment: Environment,
        settings: Settings,
        machine: Machine,
    ) -> None:
        self.wishlist, self.environment, self.machine = wishlist, environment, machine
        self.settings = settings
        self.packages = environment.packages
        self.torch = find_torch(environment) if "torch" in self.packages else None

    def plan(self) -> Order:
        if self.settings.backend == "none":
            return self._as_asked("The backend is `none`, so no build of torch was chosen.")
        if self.wishlist.names_a_source_for("torch"):
            return self._as_asked("torch has a source of its own, so no build was chosen.")
        torch, misfit = self.torch, self._misfit()
        stock = Stock(self.environment, torch) if torch and not misfit else None
        if stock and stock.meets(self.wishlist):
            return Order(kept=torch)
        resolver = WishlistResolver(self.wishlist, self.environment, self.settings, self.machine)
        if not resolver.wanted and resolver.sees_everything and "torch" not in self.packages:
            return self._as_asked("Nothing here needs torch.")
        order = self._keeping(stock, resolver) if stock else None
        order = order or self._replacing(resolver, misfit)
        order.graph = set(resolver.graph)
        order.warnings += resolver.warnings
        return order

    def _as_asked(self, why: str) -> Order:
        return Order(self.wishlist.wishes, notes=[why])

    def _misfit(self) -> str | None:
        """Why the installed torch must go, whatever is asked for."""
        if self.torch is None:
            return None
        if self.settings.channel:
            return f"The {self.settings.channel} channel was asked for."
        from hatch_torch.install import glance  # the verifier, which a first install never needs

        finding = glance.misfit(glance.check(glance.facts_of(self.environment)))
        return finding.detail if finding else None

    def _keeping(self, stock: Stock, resolver: WishlistResolver) -> Order | None:
        """None if the wishes are better served by another torch."""
        torch, damaged = stock.torch, stock.damaged
        present = [name for name in STACK if stock.has(name, resolver.specs.get(name, ""))]
        if "torch" not in present:
            return None
        held = {n: Pin(n, f"=={self.packages[n].version}") for n in present if n not in damaged}
        lacking = [name for name in (*resolver.wanted, *damaged) if name not in held]

        resolution = None if torch.vendor else resolver.around(torch)
        if resolution and resolution.faults and resolver.afresh().faults < resolution.faults:
            return None
        if resolution and (resolution.is_listed or resolution.choice.index_url == PYPI):
            pins = self._pins(resolution, resolver)
        elif lacking and not torch.vendor:
            return None
        else:
            pins = {name: Pin(name, companion_spec(name, torch.release)) for name in COMPANIONS}
        # What is there in the right version stays, wherever it came from.
        pins = {name: pin for name, pin in pins.items() if name in lacking or not self._has(pin)}
        if not torch.vendor:  # so that the installer brings back any dependency that has gone
            lacking += resolver.wanted
        order = self._order(pins | held, lacking)
        order.kept, order.reinstall = torch, damaged
        if resolution:
            order.notes += resolution.stepped_back
            order.warnings += resolution.choice.warnings
        return order

    def _has(self, pin: Pin) -> bool:
        package = self.packages.get(pin.name)
        return bool(pin.file and package and pin.is_met_by(package.version))

    def _replacing(self, resolver: WishlistResolver, misfit: str | None) -> Order:
        torch = self.torch
        if torch and self.packages["torch"].installer == "conda":
            raise HatchTorchError(
                f"{misfit or f'torch {torch.version} does not fit the request.'} conda installed "
                "it, so change it with conda or `verify-torch --fix`, or remove it first."
            )
        resolution = resolver.afresh(torch)
        choice = resolution.choice
        if choice.index_url != PYPI and not resolution.is_listed:
            raise HatchTorchError(
                f"Offline, so {choice.label} cannot be fetched. Connect, or name a folder that "
                "has its wheels in UV_FIND_LINKS or PIP_FIND_LINKS."
            )
        pins = self._pins(resolution, resolver)
        moving = [name for name in pins if name in self.packages and self._moves(pins[name])]
        wanted = ["torch", *resolver.wanted] if resolver.wanted else []
        order = self._order(pins, [*wanted, *moving])
        order.choice, order.notes = choice, [*order.notes, *resolution.stepped_back]
        order.warnings += choice.warnings
        order.is_settled = not (
            resolver.unresolved or resolution.fell_back or resolution.is_provisional
        )
        if torch:
            order.notes.insert(0, misfit or f"torch {torch.version} does not fit the request.")
        if torch and choice.label != f"{torch.public}+{torch.backend}":
            # On the default index, a version does not tell two builds apart.
            order.reinstall = [name for name in moving if name in STACK and not pins[name].file]
        return order

    def _moves(self, pin: Pin) -> bool:
        """Whether an installed package has to change along with torch."""
        is_torchs_own = pin.name in STACK or pin.file is not None
        return is_torchs_own or not pin.is_met_by(self.packages[pin.name].version)

    def _pins(self, resolution: Resolution, resolver: WishlistResolver) -> dict[str, Pin]:
        companions = dict(resolution.request.companions)
        for name in COMPANIONS:
            if name in resolver.wanted or not resolver.sees_everything:
                companions.setdefault(name, resolver.specs.get(name, ""))
        own = [name for name in COMPANIONS if self.wishlist.names_a_source_for(name)]
        pins = pins_for(resolution, [item for item in companions.items() if item[0] not in own])
        if self.torch and not pins["torch"].file:  # or the installer could keep what is there
            pins["torch"] = Pin("torch", f"=={resolution.version}")
        return pins | {found.name: pin_for(found) for found in resolution.extensions}

    def _order(self, pins: dict[str, Pin], required: Collection[str]) -> Order:
        """The pins that are not `required`, and that no wish names, become limits."""
        order, required = Order(), set(required)
        for wish in self.wishlist.wishes:
            pin = pins.get(wish.name)
            if wish.name == TRITON and (vendors := self._vendors_triton(pins)):
                order.notes.append(f"{wish.entry.place}: triton gives way to torch's {vendors}.")
            elif pin and self._gives_way(wish, pin):
                extras = {*pin.extras, *(wish.requirement.extras if wish.requirement else ())}
                pins[pin.name] = pin._replace(extras=tuple(sorted(extras)))
                if pin.file and not wish.entry.is_constraint:
                    required.add(pin.name)
                order.notes += _on_hashes(wish, pin)
            else:
                order.wishes.append(wish)
        for name, pin in pins.items():
            if name in required:
                order.required.append(pin)
            else:
                order.limits.append(pin._replace(extras=()))  # pip allows none in a constraint
        return order

    def _gives_way(self, wish: Wish, pin: Pin) -> bool:
        """To a file, or to a vendor's build, whose version is no release to an installer."""
        is_vendors = bool(self.torch and self.torch.vendor) and pin.name in STACK
        is_held = pin.name in self.packages and pin.is_met_by(self.packages[pin.name].version)
        return not wish.has_own_source and (pin.file is not None or (is_vendors and is_held))

    def _vendors_triton(self, pins: dict[str, Pin]) -> str | None:
        torch_stays = pins["torch"].file is None
        names = (*pins, *(self.packages if torch_stays else ()))
        return next((n for n in names if TRITONS.fullmatch(n) and INDEX_ONLY.fullmatch(n)), None)


def _on_hashes(wish: Wish, pin: Pin) -> list[str]:
    hashes = wish.entry.hashes
    if not pin.file or not hashes or f"sha256:{pin.file.sha256}" in hashes:
        return []
    return [f"{wish.entry.place}: its hashes are another build's, and give way to the index's."]

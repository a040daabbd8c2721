"""What adoption changes for each platform, in the words with which `init` ends."""

from __future__ import annotations

from collections.abc import Iterator

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.deliver import in_place, inherited
from hatch_torch.model.backends import in_url
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Route, Routes, Slot
from hatch_torch.model.versions import allows
from hatch_torch.project.checkout import Checkout

_SHOWN = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-aarch64")
_DEFAULT = "the default index's build"


def with_a_hook(checkout: Checkout, choice: Choice | None, others: Routes) -> Iterator[str]:
    """`choice` is this machine's, if it has one."""
    yield "What the first lock changes for torch:"
    for slot in _slots(checkout):
        before, route = _before(checkout, slot), others.get(slot, Route())
        if slot == checkout.slot:
            after = f"{choice.label if choice else 'a refusal'}, for this machine"
        else:
            after = _after(checkout, slot, route)
        change = f"{before}, as before" if after == before else f"{before} -> {after}"
        yield f"  {slot.platform:<15} {change}"
    yield "A teammate whose hardware needs another build gets it at the next `uv sync`."


def in_its_place(checkout: Checkout) -> Iterator[str]:
    yield "No platform's torch changes. `hatch-torch sync` picks from:"
    for slot in _slots(checkout):
        machine = checkout.machine if slot == checkout.slot else slot.bare_machine
        newest = {o.variant: o.build.label for o in in_place.offers_in(checkout, machine)}
        listed = ", ".join(f"{label} ({variant or 'neither'})" for variant, label in newest.items())
        yield f"  {slot.platform:<15} {listed or 'no build'}"
    try:
        picked = in_place.pick(checkout)
    except HatchTorchError as error:
        yield f"Warning: a sync on this machine will be refused. {error}"
    else:
        yield f"This machine gets {picked.choice.label} ({picked.variant or 'neither'})."
        yield from (f"Warning: {warning}" for warning in picked.choice.warnings)


def _slots(checkout: Checkout) -> list[Slot]:
    platforms = dict.fromkeys([checkout.slot.platform, *_SHOWN])
    return [checkout.slot._replace(platform=platform) for platform in platforms]


def _described(release: str | None, backend: str | None) -> str:
    if backend:
        return f"{release}+{backend}" if release else backend
    return f"{release} from the default index" if release else _DEFAULT


def _before(checkout: Checkout, slot: Slot) -> str:
    locked = inherited.locked_torch(checkout, slot)
    return _described(locked.public if locked else None, inherited.backend(checkout, slot))


def _after(checkout: Checkout, slot: Slot, route: Route) -> str:
    locked, torch = inherited.locked_torch(checkout, slot), route.torch
    release = locked.public if locked and allows(torch.spec, locked.public) else None
    return _described(release, in_url(torch.index.url) if torch.index else None)

"""What a project had before it took hatch-torch, which its first routes keep where they can."""

from __future__ import annotations

from packaging.version import Version

from hatch_torch.model.routes import Slot
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.lock import LockedPackage


def locked_torch(checkout: Checkout, slot: Slot) -> LockedPackage | None:
    """From a lock that has no routes yet. Conflicting extras give several; the newest counts."""
    return max(_every_torch(checkout, slot), key=lambda torch: Version(torch.public), default=None)


def backend(checkout: Checkout, slot: Slot) -> str | None:
    """The one to which the project's own sources sent a platform."""
    if checkout.lock.routes_version or slot.bare_machine.os == "macos":
        return None
    # Only the checkout in which `init` ran saw the sources. Others have the lock that they made.
    locked = {torch.backend for torch in _every_torch(checkout, slot)}
    by_the_lock = locked.pop() if len(locked) == 1 else None
    return (checkout.last.backends_by_hand or {}).get(slot.platform, by_the_lock)


def _every_torch(checkout: Checkout, slot: Slot) -> list[LockedPackage]:
    return [] if checkout.lock.routes_version else list(checkout.lock.find_all("torch", slot))

"""What every layout can do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from hatch_torch.model.results import Choice
    from hatch_torch.project.checkout import Checkout
    from hatch_torch.project.edit.changes import Changes
    from hatch_torch.project.settings import Settings
    from hatch_torch.uv.arguments import UvArguments
    from hatch_torch.uv.lockfile import LockedPackage, Lockfile


class Adoption(NamedTuple):
    """The inputs that `init` gives to any layout."""

    requirement: str  # the requirement on hatch-torch itself
    settings: Settings
    keep: Lockfile  # has the versions that must stay
    mirror: str | None  # of the PyTorch index, which the hand-written routing used
    by_hand: Mapping[str, str]  # each platform's backend in the hand-written routing
    is_an_upgrade: bool = False  # from an earlier layout, whose packages already suit the team


class LayoutInterface(Protocol):
    """The operations that commands need from a layout, so that they do not branch on it."""

    # Whether uv.lock has a build for every machine, so that a choice never goes beyond it.
    serves_every_machine: bool

    def add(self, changes: Changes, adoption: Adoption) -> None:
        """Plan the edits that put the layout in, or bring it up to date."""

    def remove(self, changes: Changes) -> None:
        """Plan the edits that take the layout out."""

    def choose(self, checkout: Checkout) -> Choice | None:
        """Return this machine's build among those locked, without using the network.

        Return None if nothing is locked for it yet. Raise Refusal if a sync would be refused.
        """

    def prepare_sync(self, checkout: Checkout, arguments: UvArguments) -> list[str]:
        """Handle changes that uv cannot notice, such as a swapped card, and return any notes."""

    def sync_options(self, checkout: Checkout, arguments: UvArguments) -> list[str]:
        """Return the flags that `uv sync`, `uv run` and `uv export` need on this machine."""

    def real_packages(self, checkout: Checkout, name: str) -> list[LockedPackage]:
        """Return the packages that a forwarder installs here, or none if `name` is not one."""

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
    """What `init` goes by, whatever the layout."""

    requirement: str  # on hatch-torch itself
    settings: Settings
    keep: Lockfile  # has the versions that must stay
    mirror: str | None  # of the PyTorch index, which the hand-written routing used
    by_hand: Mapping[str, str]  # the backend that that routing gave each platform
    is_an_upgrade: bool = False  # from an earlier layout, whose packages already suit the team


class LayoutInterface(Protocol):
    # Whether uv.lock has a build for every machine, so that a choice never goes beyond it.
    serves_every_machine: bool

    def add(self, changes: Changes, adoption: Adoption) -> None:
        """Plan the edits that put the layout in, or bring it up to date."""

    def remove(self, changes: Changes) -> None:
        """Plan the edits that take the layout out."""

    def choose(self, checkout: Checkout) -> Choice | None:
        """Return this machine's build among those locked, with no request.

        None if nothing is locked for it yet. Raises Refusal if a sync would.
        """

    def prepare_sync(self, checkout: Checkout, arguments: UvArguments) -> list[str]:
        """See to what uv cannot notice, such as a swapped card. Return what the user must know."""

    def sync_options(self, checkout: Checkout, arguments: UvArguments) -> list[str]:
        """Return the flags that `uv sync`, `uv run` and `uv export` need on this machine."""

    def real_packages(self, checkout: Checkout, name: str) -> list[LockedPackage]:
        """Return what a folder in uv.lock stands for on this machine. Empty for the user's own."""

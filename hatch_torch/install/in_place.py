"""`uv sync` with the extra or group for this machine, in a project adopted in place."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hatch_torch.base import processes
from hatch_torch.deliver import in_place
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.remembered import remember

if TYPE_CHECKING:
    from hatch_torch.install.sync import SyncArguments


def sync_in_place(
    uv: str, checkout: Checkout, arguments: SyncArguments
) -> tuple[int, list[str], tuple[str, ...]]:
    """Returns uv's status, then notes and warnings."""
    words = arguments.words
    if checkout.settings.backend == "none" or in_place.asked_for(checkout, words):
        return processes.call([uv, "sync", *words]), [], ()
    if arguments.may_change_the_lock and not {"--dry-run", "--check"} & set(words):
        options = UvCommand(Invocation.parse(["uv", "sync", *words], Path())).lock_options
        options += ["--offline"] * checkout.settings.offline
        options += [f"--python={arguments.python}"] if arguments.python else []
        if status := processes.call([uv, "lock", f"--project={checkout.project.root}", *options]):
            return status, [], ()
    picked = in_place.pick(checkout)  # the first to read the lock
    if checkout.settings.backend == "auto":
        remember(checkout.project.root, checkout.noting_the_gpu(picked.choice))
    status = processes.call([uv, "sync", *words, *in_place.options(checkout, picked, words)])
    note = f"Picked `{picked.variant}`: torch {picked.choice.label}. Pass it to `uv run` too."
    return status, [note] if picked.variant and not status else [], picked.choice.warnings

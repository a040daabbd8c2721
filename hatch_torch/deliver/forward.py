"""One forwarding build: pick this machine's backend, and install its files from the lock."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hatch_torch.base import files, locking
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.python import running_python
from hatch_torch.deliver import forward_choice, forward_guards, forward_store
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.model import record
from hatch_torch.model.record import Record
from hatch_torch.project import folder, forwarders
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.forks import Entry, Fork
from hatch_torch.project.project import Project
from hatch_torch.project.remembered import remember
from hatch_torch.resolve.requirements import Requirements

_TURN = "watch/turn"  # under .torch: an empty file to lock


class Forwarding(NamedTuple):
    store: Path
    environment: Path  # the project's, which may not be the one that is being synced
    record: Record


def forward(source: Path, output: str) -> Forwarding:
    """`source` is the forwarding package's folder, and `output` is where its wheel will go."""
    name, root = source.name, source.parents[1]
    command = UvCommand.running(Invocation.of_parent())
    forward_guards.check_installer(source, output, command)
    project = Project(root)
    settings = project.settings(offline=command.invocation.offline)
    checkout = Checkout(project, settings, running_python())
    if name == "torch":
        forward_guards.check_plan(checkout, command)

    # uv builds them all at once, and Windows will not replace a file that another has open.
    with locking.locked(Path(folder.path(root, _TURN))):
        place = forward_store.place_for_stores(root)
        with contextlib.suppress(OSError, HatchTorchError):  # a container may mount it read-only
            folder.keep_out_of_git(root)
            folder.watch(root, settings.machine_file)
        decision = _decide_once(checkout, place, source)
    entries = _files_for(name, checkout, decision.backend or "", forwarders.versions_in(root))
    store = forward_store.fill(place, name, entries, checkout.lock, command.invocation)

    environment = forward_store.environment_of(root)
    in_use = forward_store.installed_stores(environment).values()
    forward_store.discard_others(place, name, kept=[store, *in_use])
    return Forwarding(store, environment, decision)


def _decide_once(checkout: Checkout, place: Path, source: Path) -> Record:
    """A companion that is first built next week must get the backend that torch has today.

    So a decision stands until a cache key changes, which makes uv rebuild every one of them.
    """
    path, state = place / "decision", _state_of_cache_keys(source)
    with contextlib.suppress(HatchTorchError, ValueError):
        earlier_state, _, text = files.read_text(path).partition("\n")
        if earlier_state == state:
            return record.loads(text)

    choice, settings = forward_choice.pick(checkout), checkout.settings
    with contextlib.suppress(HatchTorchError):
        remember(checkout.project.root, checkout.noting_the_gpu(choice))
    decision = Record(
        checkout.machine,
        accepts=f"=={choice.torch}",
        requires=Requirements.of_checkout(checkout).request_for(checkout.machine).torch,
        named=settings.named_backend is not None,
        backends=tuple(checkout.project.shared_table.backends),
        uv_project=str(checkout.project.root),
    ).with_choice(choice)
    files.write(path, f"{state}\n{decision.dumps()}")
    return decision


def _state_of_cache_keys(source: Path) -> str:
    state: list[object] = [running_python()]
    torch = source.with_name("torch")
    for key in files.read_toml(torch / "pyproject.toml")["tool"]["uv"]["cache-keys"]:
        if "env" in key:
            state.append(os.environ.get(key["env"]))
        elif "file" in key and (torch / key["file"]).exists():
            status = (torch / key["file"]).stat()
            state += [status.st_mtime_ns, status.st_ctime_ns]
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _files_for(
    name: str, checkout: Checkout, backend: str, forwarded: Collection[str]
) -> list[Entry]:
    """The backend's package and what it needs, less what the environment itself will have."""
    real, theirs = (Fork(checkout.lock, checkout.slot, fork) for fork in ("", backend))
    roots = theirs.entries(name)[:1]
    if not roots or "registry" not in roots[0]["source"]:
        raise HatchTorchError(f"uv.lock has no {name} for {backend}. Run `hatch-torch sync`.")
    if name == "torch":
        roots += _drifted(real, theirs, forwarded)
    supplied = {entry["name"] for entry in real.closure(real.entries(name))}
    return [
        entry
        for entry in theirs.closure(roots, short_of=forwarded)
        if "registry" in entry["source"]  # any other is the user's own, and the same everywhere
        if not (entry["name"] in supplied and entry in real.entries(entry["name"]))
    ]


def _drifted(real: Fork, theirs: Fork, forwarded: Collection[str]) -> list[Entry]:
    """The packages that the backend's own requirements hold at another version."""
    names = sorted(set(real.names) & set(theirs.names) - set(forwarded))
    differing = (n for n in names if not any(e in real.entries(n) for e in theirs.entries(n)))
    return [theirs.entries(name)[0] for name in differing]

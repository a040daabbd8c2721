"""What a checkout remembers: what `use` was told, and the hook's latest decision."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.checkout import LAST, USE, load_json, path, store_json
from hatch_torch.errors import HatchTorchError
from hatch_torch.files import PathLike
from hatch_torch.machine import Machine, from_json


class Use(NamedTuple):
    """What `hatch-torch use` was told."""

    backend: str | None = None
    machine: Machine | None = None
    token: str | None = None  # new at each call, which asks for one fresh choice


class Last(NamedTuple):
    """The hook's latest decision here. It is only a hint, and may be lost."""

    label: str = ""
    route: str = ""
    machine: str = ""
    index_setting: str | None = None
    gpu_machine: Machine | None = None  # the machine, if a GPU build was chosen for it
    reasons: tuple[str, ...] = ()
    fell_back: str | None = None
    token: str | None = None  # of the `use` call that the lock has caught up with


def read_use(root: PathLike) -> Use:
    try:
        used = Use(**load_json(root, USE))
        return used._replace(machine=used.machine and from_json(used.machine))
    except (ValueError, TypeError) as error:
        raise HatchTorchError(
            f"The remembered choice in {path(root, USE)} cannot be read ({error}). "
            "Run `hatch-torch use` again."
        ) from None


def read_last(root: PathLike) -> Last:
    try:
        last = Last(**load_json(root, LAST))
        return last._replace(gpu_machine=last.gpu_machine and from_json(last.gpu_machine))
    except (ValueError, TypeError, HatchTorchError):
        return Last()


def write_choice(root: PathLike, what: Use | Last) -> None:
    data = {k: v.to_json() if isinstance(v, Machine) else v for k, v in what._asdict().items()}
    store_json(root, USE if isinstance(what, Use) else LAST, data)

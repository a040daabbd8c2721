"""What a checkout remembers: what `use` was told, and the hook's latest decision."""

from __future__ import annotations

import os
from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import PathLike
from hatch_torch.model.machine import Machine
from hatch_torch.model.machine_file import from_json
from hatch_torch.model.routes import Route, RoutedPackage
from hatch_torch.project import folder


class Use(NamedTuple):
    """What `hatch-torch use` was told."""

    backend: str | None = None
    machine: Machine | None = None
    token: str | None = None  # new at each `use auto`, which asks for one fresh choice


class Last(NamedTuple):
    """The hook's latest decision here. It is only a hint, and may be lost."""

    label: str = ""
    route: str = ""  # see route_fingerprint
    machine: str = ""  # its repr
    index_setting: str | None = None
    gpu_machine: Machine | None = None  # the machine, if a GPU build was chosen for it
    reasons: tuple[str, ...] = ()
    fell_back: str | None = None
    # For `hatch-torch sync` to print, since uv hides the hook's words.
    warnings: tuple[str, ...] = ()
    stepped_back: tuple[str, ...] = ()
    token: str | None = None  # of the `use` call that the lock has caught up with
    # By platform, where the sources that `init` deleted sent torch. The first lock follows them.
    backends_by_hand: dict[str, str] | None = None


def route_fingerprint(route: Route) -> str:
    """Only ever compared. Format 1 of last.json fixes its spelling."""

    def line(package: RoutedPackage) -> str:
        source = package.index.stored if package.index else None
        return (
            f"Line(name={package.name!r}, spec={package.spec!r}, source={source!r}, "
            f"extras={package.extras!r}, with_torch={package.installs_with_torch!r})"
        )

    lines = [line(package) for package in route]
    return f"({lines[0]},)" if len(lines) == 1 else f"({', '.join(lines)})"


def read_use(root: PathLike) -> Use:
    try:
        used = Use(**folder.load_json(root, folder.USE))
        return used._replace(machine=used.machine and from_json(used.machine))
    except (ValueError, TypeError) as error:
        raise HatchTorchError(
            f"The remembered choice in {folder.path(root, folder.USE)} cannot be read ({error}). "
            "Run `hatch-torch use` again."
        ) from None


def read_last(root: PathLike) -> Last:
    try:
        last = Last(**folder.load_json(root, folder.LAST))
        return last._replace(gpu_machine=last.gpu_machine and from_json(last.gpu_machine))
    except (ValueError, TypeError, HatchTorchError):
        return Last()


def remember(root: PathLike, what: Use | Last) -> None:
    data = {
        key: value.to_json() if isinstance(value, Machine) else value
        for key, value in what._asdict().items()
    }
    folder.store_json(root, folder.USE if isinstance(what, Use) else folder.LAST, data)


def choose_afresh(root: PathLike) -> None:
    """Forget what `use` was told and any GPU out of sight, and set the lock aside once."""
    remember(root, read_last(root)._replace(gpu_machine=None))
    remember(root, Use(token=os.urandom(8).hex()))

"""The `.torch` folder: what one checkout remembers, outside git."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, NamedTuple

from hatch_torch import files
from hatch_torch.errors import HatchTorchError
from hatch_torch.machine import Machine, from_json

FOLDER = ".torch"
FORMAT = 1
USE = "watch/use.json"
RECORD = "hatch-torch.json"  # in the installed project's dist-info
LAST = "last.json"
# Installing a driver replaces one of these. Unlike /proc and /sys, they outlast a reboot.
_DRIVER_FILES = (
    "/usr/lib/x86_64-linux-gnu/libcuda.so.1",
    "/usr/lib/aarch64-linux-gnu/libcuda.so.1",
    "/usr/lib64/libcuda.so.1",
    "/usr/lib/libcuda.so.1",
    "/usr/lib/wsl/lib/libcuda.so.1",
)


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


def path(root: files.PathLike, name: str = "") -> str:
    return os.path.join(root, FOLDER, *filter(None, name.split("/")))


def store(root: files.PathLike, name: str, content: str) -> None:
    files.write(path(root, ".gitignore"), "*\n")
    files.write(path(root, name), content)


def store_json(root: files.PathLike, name: str, data: dict[str, Any]) -> None:
    data = {k: v.to_json() if isinstance(v, Machine) else v for k, v in data.items()}
    store(root, name, json.dumps({"format": FORMAT, **data}, indent=1) + "\n")


def load_json(root: files.PathLike, name: str) -> dict[str, Any]:
    """{} when there is none. Raises ValueError when it is damaged or too new."""
    if not os.path.exists(path(root, name)):
        return {}
    data = json.loads(files.read_text(path(root, name)))
    if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
        raise ValueError(f"not format {FORMAT}")
    return data


def read_use(root: files.PathLike) -> Use:
    try:
        used = Use(**load_json(root, USE))
        return used._replace(machine=used.machine and from_json(used.machine))
    except (ValueError, TypeError) as error:
        raise HatchTorchError(
            f"The remembered choice in {path(root, USE)} cannot be read ({error}). "
            "Run `hatch-torch use` again."
        ) from None


def read_last(root: files.PathLike) -> Last:
    try:
        last = Last(**load_json(root, LAST))
        return last._replace(gpu_machine=last.gpu_machine and from_json(last.gpu_machine))
    except (ValueError, TypeError, HatchTorchError):
        return Last()


def ask_again(root: files.PathLike) -> None:
    """Make uv call the hook at the next sync. Its cache keys cannot see a swapped card."""
    store(root, "watch/again", os.urandom(8).hex())


def watch(root: files.PathLike, machine_file: str | None) -> None:
    """Link the files that describe the hardware into the folder that uv's cache keys watch."""
    links = {f"driver-{number}": target for number, target in enumerate(_DRIVER_FILES)}
    os.makedirs(path(root, "watch"), exist_ok=True)
    for name, target in {**links, "machine": machine_file}.items():
        link = path(root, f"watch/{name}")
        with contextlib.suppress(OSError):  # Windows may forbid links; then only verify-torch sees
            if os.path.islink(link) and os.readlink(link) != target:
                os.unlink(link)
            if target and os.path.isdir(os.path.dirname(target)):
                os.symlink(target, link)

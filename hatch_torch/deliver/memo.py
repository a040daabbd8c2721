"""The last editable build's answer, reused while nothing that it went by has changed.

uv rebuilds at a mere touch, in a fresh environment where every module is compiled anew. This path
imports next to nothing.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from hatch_torch import checkout
from hatch_torch.deliver.build_kind import BuildKind
from hatch_torch.errors import HatchTorchError
from hatch_torch.files import PathLike
from hatch_torch.probe import probe, readings
from hatch_torch.probe.system import System

NAME = "memo.json"


class Delivery(NamedTuple):
    requirements: list[str]
    record: str
    warnings: list[str]
    selector: dict[str, Any] | None = None  # its [project] table, which spares its backend a parser


def _digest(root: PathLike, patterns: Iterable[str]) -> str:
    variables = sorted(item for item in os.environ.items() if "HATCH_TORCH_" in item[0])
    machine_file = os.environ.get("HATCH_TORCH_MACHINE")
    stood_in = machine_file and not os.path.isabs(machine_file) and os.environ.get("PWD")
    digest = hashlib.sha256(ascii((str(root), sys.version, variables, stood_in)).encode())
    site = os.path.dirname(os.path.dirname(checkout.__file__))
    ours = glob.glob(os.path.join(glob.escape(site), "hatch_torch-*.dist-info", "RECORD"))
    for path in sorted(path for pattern in patterns for path in glob.glob(pattern)):
        with open(path, "rb") as file:
            digest.update(os.fsencode(path) + b"\0" + file.read() + b"\0")
    for path in ours:  # only the package's own lines, since the scripts' name this environment
        with open(path, "rb") as file:
            digest.update(b"".join(line for line in file if line.startswith(b"hatch_torch/")))
    return digest.hexdigest()


def keep(root: PathLike, delivery: Delivery, patterns: list[str], probed: str | None) -> None:
    """`patterns` match every file that was read. `probed` is the machine, unless one was stated."""
    names = (checkout.SOURCE, checkout.LAST, checkout.USE)
    patterns = [*patterns, *(glob.escape(checkout.path(root, name)) for name in names)]
    data = {"patterns": patterns, "digest": _digest(root, patterns), "probed": probed}
    seen = readings.take(System(), probed) if probed else None
    checkout.store_json(root, NAME, {**data, "readings": seen, "delivery": delivery})


def recall(root: PathLike) -> Delivery | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, HatchTorchError):
        data = checkout.load_json(root, NAME)
        if data["digest"] == _digest(root, data["patterns"]) and (
            not data["probed"]
            or readings.unchanged(System(), data["readings"])
            or repr(probe()) == data["probed"]
        ):
            return Delivery(*data["delivery"])
    return None


def delivery_for(root: PathLike, kind: BuildKind) -> Delivery | None:
    """The last answer if it stands, or else a fresh one. None when the backend is `none`."""
    if kind is BuildKind.UV_EDITABLE and (delivery := recall(root)):
        return delivery
    from hatch_torch.deliver.dispatch import deliver

    return deliver(root, kind)

"""Backend names: cpu, mps, xpu, cu126, rocm7.2."""

from __future__ import annotations

import re
from functools import cache

from hatch_torch.versions import Release, release

DEVICES = ("cpu", "cuda", "rocm", "xpu", "mps")
PATTERN = r"cpu|xpu|cu\d{2,3}|rocm\d+\.\d+(?:\.\d+)?"


def is_backend(name: str) -> bool:
    return name == "mps" or bool(re.fullmatch(PATTERN, name))


def device_of(backend: str) -> str:
    return "cuda" if backend.startswith("cu") else "rocm" if backend[:4] == "rocm" else backend


@cache
def toolkit(backend: str) -> Release:
    """(12, 6) for cu126, (7, 14) for rocm7.14, and () for the rest."""
    number = release(backend)
    return divmod(number[0], 10) if number and backend.startswith("cu") else number


def from_local(local: str) -> str:
    """The backend of a version's local part. AMD writes rocm10.0 as +rocm10.0.0."""
    return re.sub(r"^(rocm\d+\.\d+)\.0$", r"\1", local)


def in_url(url: str) -> str | None:
    """The backend that an index URL's path names, if any."""
    path = url.partition("://")[2].partition("/")[2]
    found = re.findall(rf"(?<![a-z0-9])(?:{PATTERN})(?![a-z0-9])", path)
    return found[-1] if found else None

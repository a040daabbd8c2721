"""Telling an install from a release, and one installer from another."""

from __future__ import annotations

import enum
import os
import re

from hatch_torch.base.files import PathLike


class BuildKind(enum.Enum):
    RELEASE = enum.auto()
    UV_EDITABLE = enum.auto()
    UV_WHEEL = enum.auto()
    OTHER_INSTALL = enum.auto()


def _in_uv_cache(folder: PathLike) -> bool:
    """`UV` is no proof: `uv build` and `uv run pip` set it too. Where the wheel goes is."""
    parts = os.path.realpath(folder).split(os.sep)
    return any(
        re.fullmatch(r"(builds|sdists)-v\d+", part)
        and os.path.exists(os.sep.join([*parts[:number], "CACHEDIR.TAG"]))
        for number, part in enumerate(parts[:-1])
    )


def classify(target: str, version: str, root: PathLike, output: PathLike) -> BuildKind:
    editable = version == "editable"
    if target != "wheel" or (not editable and os.path.isfile(os.path.join(root, "PKG-INFO"))):
        return BuildKind.RELEASE
    if _in_uv_cache(output):
        return BuildKind.UV_EDITABLE if editable else BuildKind.UV_WHEEL
    if editable or "PIP_BUILD_TRACKER" in os.environ:
        return BuildKind.OTHER_INSTALL
    return BuildKind.RELEASE

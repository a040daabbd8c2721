"""Telling an install from a release, and one installer from another."""

from __future__ import annotations

import enum
import os
import re
from pathlib import Path


class BuildKind(enum.Enum):
    RELEASE = enum.auto()
    UV_EDITABLE = enum.auto()
    UV_WHEEL = enum.auto()
    OTHER_INSTALL = enum.auto()


def _in_uv_cache(folder: Path) -> bool:
    """`UV` is no proof: `uv build` and `uv run pip` set it too. Where the wheel goes is."""
    return any(
        re.fullmatch(r"(builds|sdists)-v\d+", parent.name)
        and (parent.parent / "CACHEDIR.TAG").exists()
        for parent in folder.resolve().parents
    )


def classify(target: str, version: str, root: Path, output: Path) -> BuildKind:
    editable = version == "editable"
    if target != "wheel" or (not editable and (root / "PKG-INFO").is_file()):
        return BuildKind.RELEASE
    if _in_uv_cache(output):
        return BuildKind.UV_EDITABLE if editable else BuildKind.UV_WHEEL
    if editable or "PIP_BUILD_TRACKER" in os.environ:
        return BuildKind.OTHER_INSTALL
    return BuildKind.RELEASE

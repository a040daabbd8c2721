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


def installer_arguments() -> list[str]:
    """Installers do not pass --offline or --find-links on, but Linux shows their command line."""
    try:
        line = Path(f"/proc/{os.getppid()}/cmdline").read_bytes()
    except OSError:
        return []
    words = os.fsdecode(line).split("\0")
    if words[1:2] == ["run"]:  # past the first plain word they may be the user's program's
        plain = (n for n, word in enumerate(words) if n > 1 and not word.startswith("-"))
        words = words[: next(plain, len(words))]
    return [part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])]

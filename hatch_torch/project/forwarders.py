"""The folder in which a shared lock's format 2 keeps its routes and its forwarding packages."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hatch_torch.base import files

FOLDER = "torch-auto"
BACKEND = "hatch_torch.forwarder"
ROUTES_FILE = f"{FOLDER}/pyproject.toml"
ROUTES_GROUP = "routes"


def file_of(name: str) -> str:
    """Relative to the workspace's root."""
    return f"{FOLDER}/{name}/pyproject.toml"


def versions_in(root: Path) -> dict[str, str]:
    """The release that each stands in for, by name."""
    versions = {}
    for path in sorted(root.glob(file_of("*"))):
        data = files.read_toml(path)
        if files.dig(data, "build-system", "build-backend") == BACKEND:
            versions[path.parent.name] = str(files.dig(data, "project", "version"))
    return versions


def _routes_in(root: Path) -> dict[str, Any]:
    return files.read_toml(root / ROUTES_FILE) if (root / ROUTES_FILE).is_file() else {}


def indexes_in(root: Path) -> list[dict[str, Any]]:
    return list(files.dig(_routes_in(root), "tool", "uv", "index") or [])


def written_lines(root: Path) -> list[str]:
    """The requirements that fork the lock and route the stack. None if the file is gone."""
    data = _routes_in(root)
    forking = files.dig(data, "project", "dependencies") or []
    return [*forking, *(files.dig(data, "dependency-groups", ROUTES_GROUP) or [])]


def ask_again(root: Path) -> None:
    """Make uv rebuild them all at the next sync. Each one watches torch's file."""
    files.touch(root / file_of("torch"))

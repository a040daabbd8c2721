"""[tool.hatch-torch], which describes a shared lock."""

from __future__ import annotations

from typing import Any, NamedTuple

from hatch_torch.base.errors import HatchTorchError, suggest
from hatch_torch.catalog.builds import INDEX_PLATFORMS
from hatch_torch.project.settings import parse_backend

TABLE = ("tool", "hatch-torch")
FORMAT = 1
_KEYS = ("format", "backends", "platforms", "index", "sources")


class SharedTable(NamedTuple):
    backends: list[str]
    platforms: list[str]


def group_of(backend: str) -> str:
    return "torch-" + backend.replace(".", "-")


def parse_shared_table(table: dict[str, Any]) -> SharedTable:
    try:
        for key in table:
            if key not in _KEYS:
                raise ValueError(f"{key!r} is not a setting. {suggest(key, _KEYS)}")
        if table.get("format", FORMAT) != FORMAT:
            raise ValueError("it was written by a newer hatch-torch. Upgrade it.")
        backends, platforms = table.get("backends", []), table.get("platforms", [])
        if not isinstance(backends, list) or not isinstance(platforms, list):
            raise ValueError("backends and platforms must be lists.")
        for platform in platforms:
            if platform not in INDEX_PLATFORMS:
                hint = suggest(str(platform), INDEX_PLATFORMS)
                raise ValueError(f"{platform!r} is not a platform with several builds. {hint}")
        return SharedTable([parse_backend(backend, others=()) for backend in backends], platforms)
    except ValueError as error:
        raise HatchTorchError(f"{'.'.join(TABLE)}: {error}") from None

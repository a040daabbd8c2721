"""[tool.hatch-torch], which describes a shared lock."""

from __future__ import annotations

from typing import Any, NamedTuple

from hatch_torch.base.errors import HatchTorchError, suggest
from hatch_torch.catalog.builds import INDEX_PLATFORMS
from hatch_torch.project.settings import parse_backend

TABLE = ("tool", "hatch-torch")
PLAIN = 1  # the format with a conflicting group for each backend
FORWARDING = 2  # the one with a fork for each backend, and forwarding packages
TOOL_GROUP = "hatch-torch"
_KEYS = ("format", "backends", "platforms", "index", "sources")


class SharedTable(NamedTuple):
    backends: list[str]
    platforms: list[str]  # of the plain format; the other serves them all
    forwards: bool = False


def group_of(backend: str) -> str:
    return "torch-" + backend.replace(".", "-")


def parse_shared_table(table: dict[str, Any]) -> SharedTable:
    try:
        for key in table:
            if key not in _KEYS:
                raise ValueError(f"{key!r} is not a setting. {suggest(key, _KEYS)}")
        if table.get("format", PLAIN) not in (PLAIN, FORWARDING):
            raise ValueError("it was written by a newer hatch-torch. Upgrade it.")
        backends, platforms = table.get("backends", []), table.get("platforms", [])
        if not isinstance(backends, list) or not isinstance(platforms, list):
            raise ValueError("backends and platforms must be lists.")
        for platform in platforms:
            if platform not in INDEX_PLATFORMS:
                hint = suggest(str(platform), INDEX_PLATFORMS)
                raise ValueError(f"{platform!r} is not a platform with several builds. {hint}")
        backends = [parse_backend(backend, others=()) for backend in backends]
        if "mps" in backends:
            raise ValueError("take mps out of backends. Macs always get the default index's torch.")
        return SharedTable(backends, platforms, table.get("format") == FORWARDING)
    except ValueError as error:
        raise HatchTorchError(f"{'.'.join(TABLE)}: {error}") from None

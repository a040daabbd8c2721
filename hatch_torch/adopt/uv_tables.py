"""The keys under [tool.uv] that more than one layout edits."""

from __future__ import annotations

from typing import Any

from hatch_torch.adopt.editor import Document

SOURCES = ("tool", "uv", "sources")
INDEXES = ("tool", "uv", "index")
DEFAULT_GROUPS = ("tool", "uv", "default-groups")


def sources_in(document: Document) -> dict[str, list[dict[str, Any]]]:
    """Each package's sources, whether it has one or an array of them."""
    table = document.get(*SOURCES) or {}
    return {name: value if isinstance(value, list) else [value] for name, value in table.items()}


def add_default_groups(document: Document, groups: list[str]) -> None:
    """Naming any default group replaces uv's implicit `dev`, which must then exist."""
    if document.get(*DEFAULT_GROUPS) is None:
        legacy = document.get("tool", "uv", "dev-dependencies") is not None
        if document.get("dependency-groups", "dev") is None and not legacy:
            document.set(("dependency-groups", "dev"), [])
        groups = ["dev", *groups]
    if document.get(*DEFAULT_GROUPS) != "all":
        document.extend(DEFAULT_GROUPS, groups)


def remove_default_groups(document: Document, groups: list[str]) -> None:
    for group in groups:
        document.delete(("dependency-groups", group))
    document.discard(DEFAULT_GROUPS, lambda group: group in groups, keep_empty=True)
    if document.get(*DEFAULT_GROUPS) == ["dev"]:
        document.delete(DEFAULT_GROUPS)
        if document.get("dependency-groups", "dev") == []:
            document.delete(("dependency-groups", "dev"))

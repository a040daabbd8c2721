"""Writing a plain shared lock's routes into pyproject.toml, in place of any earlier ones."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from hatch_torch.adopt.editor import Document
from hatch_torch.adopt.uv_tables import (
    INDEXES,
    SOURCES,
    add_default_groups,
    remove_default_groups,
    sources_in,
)
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.deliver.routes_package import index_table
from hatch_torch.model.backends import in_url
from hatch_torch.model.markers import NEVER
from hatch_torch.model.needs import name_of
from hatch_torch.model.routes import Index

ENVIRONMENTS = ("tool", "uv", "environments")
_CONFLICTS = ("tool", "uv", "conflicts")
Source = dict[str, Any]  # an entry of tool.uv.sources


@dataclass
class Routing:
    """What the backends' routes become in pyproject.toml."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    # An "index" here is an Index, and gets its name when it is written.
    sources: dict[str, list[Source]] = field(default_factory=dict)
    environments: list[str] = field(default_factory=list)

    @property
    def conflict(self) -> list[dict[str, str]]:
        return [{"group": group} for group in self.groups] if len(self.groups) > 1 else []

    @property
    def indexes(self) -> list[Index]:
        sources = (source for found in self.sources.values() for source in found)
        return sorted({source["index"] for source in sources if "index" in source})


def write(document: Document, routing: Routing) -> None:
    earlier = _Earlier(document)
    earlier.check_room_for(routing)
    names = earlier.names_for(routing.indexes)
    tables = [index_table(index, name) for index, name in names.items()]

    _write_groups(document, routing, earlier.groups)
    if routing.environments:
        document.set(ENVIRONMENTS, routing.environments)
    elif earlier.groups:  # so it is ours, and not the user's
        document.delete(ENVIRONMENTS)
    document.discard(_CONFLICTS, lambda c: earlier.are_ours(c) and c != routing.conflict)
    if routing.conflict:
        document.extend(_CONFLICTS, [routing.conflict])
    document.discard(INDEXES, lambda i: i.get("name") in earlier.index_names and i not in tables)
    for table in tables:
        if table not in (document.get(*INDEXES) or []):
            document.add_table(INDEXES, table)  # `uv add` fails on an inline array
    for name in earlier.sourced - routing.sources.keys():
        document.delete((*SOURCES, name))
    for name, sources in sorted(routing.sources.items()):
        named = [{**s, "index": names[s["index"]]} if "index" in s else s for s in sources]
        document.set((*SOURCES, name), named if len(named) > 1 else named[0])


def _write_groups(document: Document, routing: Routing, earlier: list[str]) -> None:
    for group in dict.fromkeys([*routing.groups, *earlier]):
        keys = ("dependency-groups", group)
        others = [line for line in document.get(*keys) or [] if NEVER not in str(line)]
        if lines := [*others, *routing.groups.get(group, ())]:
            document.set(keys, lines)
        else:
            remove_default_groups(document, [group])
    if routing.groups:
        add_default_groups(document, list(routing.groups))


class _Earlier:
    """What is ours in a document, as it was before any edit."""

    def __init__(self, document: Document) -> None:
        self._all_groups = document.get("dependency-groups") or {}
        self._all_sources = sources_in(document)
        self._all_indexes = document.get(*INDEXES) or []
        self.groups = [
            name
            for name, lines in self._all_groups.items()
            if name.startswith("torch-") and any(NEVER in str(line) for line in lines)
        ]
        self.sourced = {name for name, found in self._all_sources.items() if self.are_ours(found)}

        def indexes_of(names: set[str]) -> set[str]:
            return {s["index"] for name in names for s in self._all_sources[name] if "index" in s}

        users = self._all_sources.keys() - self.sourced
        self.index_names = indexes_of(self.sourced) - indexes_of(users)

    def are_ours(self, entries: list[dict[str, Any]]) -> bool:
        return bool(entries) and all(entry.get("group") in self.groups for entry in entries)

    def check_room_for(self, routing: Routing) -> None:
        for group in routing.groups:
            if group in self._all_groups and group not in self.groups:
                raise HatchTorchError(
                    f"A plain shared lock needs the name of your dependency group {group}. Rename "
                    "it, or leave out --plain. Nothing was changed."
                )
        for name in self._all_sources.keys() - self.sourced:
            if name_of(name) in routing.sources:
                raise HatchTorchError(
                    f"A shared lock routes {name} itself, and tool.uv.sources has your own source "
                    "for it. Delete that one. Nothing was changed."
                )

    def names_for(self, indexes: list[Index]) -> dict[Index, str]:
        """Each gets a name that none of the user's indexes has."""
        taken = {table.get("name") for table in self._all_indexes} - self.index_names
        names = {}
        for index in indexes:
            stem = "torch-" + re.sub(r"\W", "-", in_url(index.url) or "index")
            numbered = (f"{stem}-{number}" for number in range(2, len(taken) + 3))
            names[index] = next(name for name in (stem, *numbered) if name not in taken)
            taken.add(names[index])
        return names

"""The forks of a shared lock's format 2.

Each backend has a fork that no machine matches, which holds its files and their hashes. Real
machines fall into another, where forwarding packages stand in for the stack.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from packaging.markers import Marker

from hatch_torch.base.files import dig
from hatch_torch.model import markers
from hatch_torch.model.routes import Slot
from hatch_torch.project.lock import Lock

Entry = dict[str, Any]  # a package or an edge, as the lock has it
# A machine's value is its kernel's build string. Nothing else forks on it.
_VARIABLE = "platform_version"


def marker_of(backend: str) -> str:
    return f"{_VARIABLE} == '{backend}'"


def marker_of_real_machines(backends: Iterable[str]) -> str:
    return " and ".join(f"{_VARIABLE} != '{backend}'" for backend in backends)


def backends_in(lines: Iterable[object]) -> set[str]:
    """Those that any of these requirements has a marker for."""
    return set(re.findall(rf"{_VARIABLE} == '([^']+)'", "\n".join(map(str, lines))))


def values_of(backend: str) -> dict[str, str]:
    """What makes a backend's markers true."""
    return {_VARIABLE: backend}


class Fork:
    """The lock as one platform and Python see it: on a backend, or as a real machine does."""

    def __init__(self, lock: Lock, slot: Slot, backend: str = "") -> None:
        self.lock = lock
        self._values = {**markers.environment(slot.platform, slot.python), **values_of(backend)}
        self._extras = ["", *_conflicting_extras(lock)]
        self._by_name: dict[str, list[Entry]] = {}
        for entry in lock.packages:
            if any(map(self._holds, entry.get("resolution-markers", [""]))):
                self._by_name.setdefault(entry["name"], []).append(entry)

    def _holds(self, marker: str) -> bool:
        """With any of the user's conflicting extras, since a build cannot know which is on."""
        extras = self._extras if "extra" in marker else [""]
        return not marker or any(
            _parsed(marker).evaluate({**self._values, "extra": extra}) for extra in extras
        )

    @property
    def names(self) -> Collection[str]:
        return self._by_name.keys()

    def entries(self, name: str) -> list[Entry]:
        """Several only where conflicting extras need different versions."""
        return self._by_name.get(name, [])

    def _target(self, edge: Entry) -> Entry | None:
        """An edge names a version and a source only where the lock has several."""
        keys = [key for key in ("version", "source") if key in edge]
        fitting = (e for e in self.entries(edge["name"]) if all(e[k] == edge[k] for k in keys))
        return next(fitting, None)

    def closure(self, roots: Iterable[Entry], *, short_of: Collection[str] = ()) -> list[Entry]:
        """The roots and all that they need, without passing through the names in `short_of`."""
        found = {entry["name"]: entry for entry in roots}
        pending = [edge for entry in found.values() for edge in entry.get("dependencies", ())]
        followed = {(name, "") for name in found}
        while pending:
            edge = pending.pop()
            if edge["name"] in short_of or not self._holds(edge.get("marker", "")):
                continue
            if not (target := self._target(edge)):
                continue
            entry = found.setdefault(edge["name"], target)
            for extra in ("", *edge.get("extra", ())):
                if (entry["name"], extra) not in followed:
                    followed.add((entry["name"], extra))
                    keys = ("optional-dependencies", extra) if extra else ("dependencies",)
                    pending += dig(entry, *keys) or ()
        return list(found.values())


def needed_names(lock: Lock) -> set[str]:
    """Those that the project needs on any platform, rather than only our lines that route them."""
    is_root = {"virtual", "editable"}.intersection
    needed = {entry["name"] for entry in lock.packages if is_root(entry.get("source", ()))}
    while True:
        parents = (entry for entry in lock.packages if entry["name"] in needed)
        edges = (edge for entry in parents for edge in _edges(entry))
        more = {edge["name"] for edge in edges if markers.NEVER not in edge.get("marker", "")}
        if more <= needed:
            return needed
        needed |= more


def _edges(entry: Entry) -> Iterator[Entry]:
    yield from entry.get("dependencies", ())
    for table in ("optional-dependencies", "dev-dependencies"):
        for edges in entry.get(table, {}).values():
            yield from edges


def _conflicting_extras(lock: Lock) -> Iterator[str]:
    """uv's names, in markers, for each member's extras and groups."""
    for entry in lock.packages:
        name = entry["name"]
        if {"virtual", "editable"} & set(entry.get("source", ())):
            for kind, table in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
                yield from (f"{kind}-{len(name)}-{name}-{own}" for own in entry.get(table, ()))


@cache
def _parsed(marker: str) -> Marker:
    return Marker(marker)

"""Walking a lock for one platform and Python."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from hatch_torch.base.errors import IndexFailure
from hatch_torch.base.files import dig
from hatch_torch.catalog.builds import known_releases
from hatch_torch.catalog.stack import STACK
from hatch_torch.index import http, metadata
from hatch_torch.index.wheels import File
from hatch_torch.model import markers
from hatch_torch.model.backends import named_in
from hatch_torch.model.routes import Slot
from hatch_torch.model.versions import allows, intersect, without_local
from hatch_torch.project.lock import Lock
from hatch_torch.resolve.graph.types import ELSEWHERE, PROJECT, Dependency, Graph, Scope

Entry = dict[str, Any]  # a package or an edge, as the lock has it
logger = logging.getLogger(__name__)


@dataclass
class _Reached:
    entry: Entry
    extras: set[str] = field(default_factory=set)
    needed_by: set[str] = field(default_factory=set)
    scopes: set[Scope] = field(default_factory=set)


class LockedGraph:
    def __init__(
        self, lock: Lock, *, own: str, members: Collection[str], sourced: Collection[str]
    ) -> None:
        """`own` is the member whose extras are the scopes."""
        self.lock, self.own, self.members, self.sourced = lock, own, members, sourced
        self._by_name: dict[str, list[Entry]] = {}
        for entry in lock.packages:
            self._by_name.setdefault(entry["name"], []).append(entry)

    def graph(self, slot: Slot) -> Graph:
        reached: dict[int, _Reached] = {}
        for scope, conflict, edges in self._roots():
            self._walk(edges, scope, partial(_holds, slot=slot, extra=conflict), reached)
        others = [found for found in reached.values() if found.entry["name"] not in self.members]
        stack: dict[str, list[str]] = {}
        for found in others:
            if found.entry["name"] in STACK:
                stack.setdefault(found.entry["name"], []).append(found.entry["version"])
        dependents = {name for f in others if f.entry["name"] in STACK for name in f.needed_by}
        declared = self._requirements([f for f in others if f.entry["name"] in dependents], slot)

        graph: Graph = {}
        for found in others:
            needs = _on_the_stack(declared.get(id(found), []), found, slot, stack)
            graph.setdefault(found.entry["name"], self._dependency(found, needs, slot))
        return graph

    def _roots(self) -> Iterator[tuple[Scope, str, list[Entry]]]:
        """Each way to install a member: its scope, uv's name for it in markers, and its edges."""
        for name in self.members:
            for member in self._by_name.get(name, ()):
                base, is_own = member.get("dependencies", []), name == self.own
                yield None if is_own else ELSEWHERE, "", base
                for extra, edges in member.get("optional-dependencies", {}).items():
                    conflict = f"extra-{len(name)}-{name}-{extra}"
                    yield extra if is_own else ELSEWHERE, conflict, base + edges
                for group, edges in member.get("dev-dependencies", {}).items():
                    yield ELSEWHERE, f"group-{len(name)}-{name}-{group}", base + edges
        for requirement in self.lock.rootless_requirements:  # a root with no [project]
            yield ELSEWHERE, "", [{**requirement, "extra": requirement.get("extras", [])}]

    def _walk(
        self,
        roots: list[Entry],
        scope: Scope,
        holds: Callable[[str | None], bool],
        reached: dict[int, _Reached],
    ) -> None:
        pending = [(PROJECT, edge) for edge in roots]
        followed: set[tuple[int, str]] = set()
        while pending:
            parent, edge = pending.pop()
            entry = self._target(edge) if holds(edge.get("marker")) else None
            if entry is None:
                continue
            found = reached.setdefault(id(entry), _Reached(entry))
            found.needed_by.add(PROJECT if parent in self.members else parent)
            found.scopes.add(scope)
            for extra in ("", *edge.get("extra", ())):
                if (id(entry), extra) not in followed:
                    followed.add((id(entry), extra))
                    found.extras.add(extra)
                    keys = ("optional-dependencies", extra) if extra else ("dependencies",)
                    pending += [(entry["name"], onward) for onward in dig(entry, *keys) or ()]

    def _target(self, edge: Entry) -> Entry | None:
        """An edge names a version and a source only where the lock has several."""
        for entry in self._by_name.get(edge["name"], ()):
            if all(
                edge.get(key, entry.get(key)) == entry.get(key) for key in ("version", "source")
            ):
                return entry
        return None

    def _requirements(
        self, dependents: list[_Reached], slot: Slot
    ) -> dict[int, list[Requirement] | None]:
        """A lock has no specifiers of an index's packages, so their wheels are asked."""
        wanted = [found for found in dependents if found.entry["name"] not in STACK]
        jobs = [("", partial(self._requirements_of, found.entry, slot)) for found in wanted]
        try:
            answers = http.together(jobs)
        except IndexFailure:
            answers = [None] * len(wanted)
        return {id(found): answer for found, answer in zip(wanted, answers, strict=True)}

    def _requirements_of(self, entry: Entry, slot: Slot) -> list[Requirement] | None:
        if (listed := dig(entry, "metadata", "requires-dist")) is not None:
            return [_as_requirement(line) for line in listed if line["name"] in STACK]
        # Metadata can differ by platform, and the sdist, which comes last, may have none.
        files = sorted(self.lock.files(entry), key=lambda file: file.floor(slot.platform) is None)
        files.sort(key=lambda file: not file.is_wheel)
        return _read(files[0]._replace(sidecar="")) if files else None

    def _dependency(self, found: _Reached, stack: dict[str, str], slot: Slot) -> Dependency:
        entry = found.entry
        version, source = entry.get("version"), entry.get("source", {})
        wheels = [f for f in self.lock.files(entry) if f.floor(slot.platform) is not None]
        has_own_source = entry["name"] in self.sourced or "registry" not in source
        return Dependency(
            entry["name"],
            Version(version) if version else None,
            stack=stack,
            needed_by=frozenset(found.needed_by),
            scopes=frozenset(found.scopes),
            is_compiled=any(tag.platform != "any" for wheel in wheels for tag in wheel.tags),
            has_own_source=has_own_source,
            backend=named_in(f"{version} {source.get('url', '')}", source.get("registry")),
        )


@cache
def _holds(marker: str | None, slot: Slot, extra: str) -> bool:
    values = {**markers.environment(slot.platform, slot.python), "extra": extra}
    return not marker or _marker(marker).evaluate(values)


@cache
def _marker(text: str) -> Marker:
    return Marker(text)


@cache
def _read(file: File) -> list[Requirement] | None:
    try:
        return metadata.requirements(file)
    except IndexFailure as failure:  # as when only uv has the index's credentials
        logger.debug("%s", failure.cause)
        return None


def _as_requirement(line: Entry) -> Requirement:
    marker = f"; {line['marker']}" if "marker" in line else ""
    return Requirement(f"{line['name']}{line.get('specifier', '')}{marker}")


def _on_the_stack(
    requirements: list[Requirement] | None, found: _Reached, slot: Slot, stack: dict[str, list[str]]
) -> dict[str, str]:
    """What a package declares of the stack, where uv itself went by that.

    It did not under an override, nor where conflicting extras have different versions.
    """
    if requirements is None:  # unreadable, so it may be what keeps torch from the newest
        torch = max(map(Version, stack.get("torch", [])), default=None)
        return {"torch": f"<={torch.public}"} if torch and torch < max(known_releases()) else {}
    needs: dict[str, str] = {}
    for requirement in requirements:
        name, spec = canonicalize_name(requirement.name), without_local(str(requirement.specifier))
        marker = str(requirement.marker or "")
        if name in stack and any(_holds(marker, slot, extra) for extra in found.extras):
            obeyed = all(allows(spec, version) for version in stack[name])
            needs[name] = intersect(needs.get(name, ""), spec if obeyed else "")
    return needs

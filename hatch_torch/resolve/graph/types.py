"""A resolved dependency graph, as far as it bears on torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from packaging.version import Version

from hatch_torch.model.routes import Slot

Scope = str | None  # one of the project's extras, or None for what every install gets
ELSEWHERE = "*"  # the scope of dependency groups, and of the workspace's other members
PROJECT = "the project"  # among those that need a package


@dataclass(frozen=True)
class Dependency:
    name: str
    version: Version | None = None  # None if no resolver was asked
    spec: str = ""  # the project's own
    stack: Mapping[str, str] = field(default_factory=dict)  # what it declares of the stack
    needed_by: frozenset[str] = frozenset({PROJECT})
    scopes: frozenset[Scope] = frozenset({None})
    is_compiled: bool = False  # its wheel is for one platform
    has_own_source: bool = False  # the project says where it comes from
    backend: str | None = None  # the one that its version or its source names

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


Graph = dict[str, Dependency]
Limits = Mapping[str, str]  # specifiers by name, to apply on top of the project's own


class Unresolved(Exception):
    """The installer could not say. The message is its own error."""


class Dependencies(Protocol):
    def graph(self, slot: Slot, limits: Limits) -> Graph:
        """What a platform and Python would get. Raises Unresolved."""

    def guess(self) -> Dependencies:
        """What can still be said when `graph` has failed."""

"""The graph that plain uv would lock."""

from __future__ import annotations

import os
import platform
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from hatch_torch.base import processes
from hatch_torch.base.log import redacted
from hatch_torch.model import markers
from hatch_torch.model.routes import Slot
from hatch_torch.model.versions import allows
from hatch_torch.project import forwarders
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.resolve.graph import scratch
from hatch_torch.resolve.graph.declared import Declared
from hatch_torch.resolve.graph.locked_graph import LockedGraph
from hatch_torch.resolve.graph.types import Graph, Limits, Unresolved

SECONDS = 300
# These would turn uv to the real project, or keep it from writing a lock.
_NOT_INHERITED = (
    "UV_FROZEN",
    "UV_LOCKED",
    "UV_PROJECT",
    "UV_PROJECT_ENVIRONMENT",
    "UV_WORKING_DIR",
    "VIRTUAL_ENV",
)


class UvLock:
    """Locks a scratch copy of the project, once for each set of limits."""

    def __init__(
        self,
        uv: str,
        project: Project,
        lock: Lock,
        declared: Declared,
        *,
        stubbed: Collection[str] = (),
        options: Sequence[str] = (),
        constraints: Sequence[str] = (),
    ) -> None:
        """`lock` has the versions to keep. `options` are for `uv lock`."""
        self.uv, self.project, self.lock, self.options = uv, project, lock, options
        self.declared, self.sourced = declared.guess(), declared.sourced
        self.constraints = constraints
        self.stubbed = set(stubbed) - self.sourced
        self._outcomes: dict[tuple[str, ...], LockedGraph | Unresolved] = {}

    def guess(self) -> Declared:
        return self.declared

    def graph(self, slot: Slot, limits: Limits) -> Graph:
        marker = markers.of_platform(slot.platform)
        constraints = tuple(f"{name}{spec}; {marker}" for name, spec in sorted(limits.items()))
        if constraints not in self._outcomes:
            self._outcomes[constraints] = self._lock([*self.constraints, *constraints])
        outcome = self._outcomes[constraints]
        if isinstance(outcome, Unresolved):
            raise outcome
        graph, direct = outcome.graph(slot), self.declared.graph(slot, {})
        for name in graph.keys() & direct.keys():
            graph[name] = replace(graph[name], spec=direct[name].spec)
        for name in graph.keys() & self.stubbed:
            graph[name] = replace(graph[name], version=None, has_own_source=False)
        return graph

    def _lock(self, constraints: list[str]) -> LockedGraph | Unresolved:
        command = [self.uv, "lock", "--quiet", *self.options]
        if allows(self.project.requires_python, platform.python_version()):
            command += ["--python", sys.executable]  # which spares uv a search, or a download
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            scratch.write_workspace(
                folder, self.project, constraints=constraints, stubbed=self.stubbed
            )
            routed = {*self.lock.routed_names, *forwarders.versions_in(self.project.workspace.root)}
            scratch.write_preferences(folder, self.lock, routed=routed)
            # From the real folder, against which variables and options name their files.
            command.append(f"--project={folder}")
            cwd = self.project.workspace.root
            result = processes.capture(command, cwd=cwd, env=env, seconds=SECONDS)
            if result.returncode:
                return Unresolved(redacted(result.stderr.strip()))
            lock = Lock(folder / "uv.lock")
        members = [member.name for member in self.project.family]
        members += [scratch.stack_holder(name) for name in members]
        return LockedGraph(lock, own=self.project.name, members=members, sourced=self.sourced)

"""The graph as pip sees it for one interpreter, a level at a time.

Asked for all of it at once, pip would download torch. So each package is taken at its newest
release within what the levels above it require, with no backtracking.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from hatch_torch.base import processes
from hatch_torch.base.log import redacted
from hatch_torch.catalog.stack import STACK
from hatch_torch.model.routes import Slot
from hatch_torch.model.versions import intersect, without_local
from hatch_torch.resolve.graph.declared import Declared, Line
from hatch_torch.resolve.graph.types import PROJECT, Dependency, Graph, Limits, Unresolved

SECONDS = 300


class PipWalk:
    def __init__(self, interpreter: str, declared: Declared, options: Sequence[str] = ()) -> None:
        self.interpreter, self.declared, self.options = interpreter, declared.guess(), options
        self._reports: dict[str, dict[str, Any]] = {}  # by the requirement that was asked for

    def guess(self) -> Declared:
        return self.declared

    def graph(self, slot: Slot, limits: Limits) -> Graph:
        graph = self.declared.graph(slot, {})
        followed: set[tuple[object, ...]] = set()
        level = [(PROJECT, line) for line in self.declared.lines if line.applies(slot)]
        while level:
            new = []
            for parent, line in level:
                graph[line.name] = _needed(graph.get(line.name), parent, line)
                key = (line.name, line.scope, *sorted(line.requirement.extras))
                if line.name in STACK or graph[line.name].has_own_source or key in followed:
                    continue
                followed.add(key)
                new.append(line)
            level = []
            for line, report in zip(new, self._ask(new, limits), strict=True):
                needs = _requirements_in(report, line, slot)
                graph[line.name] = _described(graph[line.name], report, needs)
                level += [(line.name, Line(need, line.scope)) for need in needs]
        return graph

    def _ask(self, lines: Sequence[Line], limits: Limits) -> list[dict[str, Any]]:
        specs: dict[str, str] = {}
        for line in lines:
            limit = specs.get(line.name, limits.get(line.name, ""))
            specs[line.name] = intersect(limit, str(line.requirement.specifier))
        if missing := {n: n + spec for n, spec in specs.items() if n + spec not in self._reports}:
            for report in self._dry_run(list(missing.values())):
                self._reports[missing[canonicalize_name(report["metadata"]["name"])]] = report
        return [self._reports[line.name + specs[line.name]] for line in lines]

    def _dry_run(self, requirements: Sequence[str]) -> list[dict[str, Any]]:
        options = ["--dry-run", "--no-deps", "--quiet", "--ignore-installed", "--report", "-"]
        command = [self.interpreter, "-X", "utf8", "-m", "pip", "install", *options, *self.options]
        with tempfile.TemporaryDirectory() as folder:  # where no name is also a folder's
            result = processes.capture([*command, *requirements], cwd=folder, seconds=SECONDS)
        try:
            return list(json.loads(result.stdout)["install"])
        except ValueError:
            raise Unresolved(redacted(result.stderr.strip())) from None


def _needed(known: Dependency | None, parent: str, line: Line) -> Dependency:
    empty = Dependency(line.name, needed_by=frozenset(), scopes=frozenset())
    known = known or replace(empty, has_own_source=bool(line.requirement.url))
    return replace(known, needed_by=known.needed_by | {parent}, scopes=known.scopes | {line.scope})


def _requirements_in(report: dict[str, Any], line: Line, slot: Slot) -> list[Requirement]:
    needs = []
    for need in map(Requirement, report["metadata"].get("requires_dist", [])):
        if any(Line(need, extra).applies(slot) for extra in (None, *line.requirement.extras)):
            needs.append(need)
    return needs


def _described(known: Dependency, report: dict[str, Any], needs: list[Requirement]) -> Dependency:
    stack = dict(known.stack)
    for need in needs:
        if (name := canonicalize_name(need.name)) in STACK:
            stack[name] = intersect(stack.get(name, ""), without_local(str(need.specifier)))
    url = report["download_info"]["url"]
    is_compiled = url.endswith(".whl") and not url.endswith("-any.whl")
    version = Version(report["metadata"]["version"])
    return replace(known, version=version, stack=stack, is_compiled=is_compiled)

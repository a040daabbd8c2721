"""Finding the members of the stack that arrive through other packages, for `packages`."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from hatch_torch.base import processes
from hatch_torch.base.log import redacted
from hatch_torch.catalog.stack import STACK
from hatch_torch.model.needs import name_of
from hatch_torch.model.versions import intersect, without_local
from hatch_torch.project.project import Project

SECONDS = 120


class Unresolved(Exception):
    """The installer could not say. The message is its own error."""


def packages(project: Project, uv_table: Mapping[str, Any], *, offline: bool) -> list[str]:
    """What pip must be told, since the hook cannot see other packages' requirements."""

    def members(lines: Sequence[str]) -> dict[str, str]:
        others = [line for line in lines if name_of(line) != project.name]
        return dict(sorted(_members(others, uv_table, offline=offline).items()))

    declared = set(map(name_of, project.dependencies))
    always = members(project.dependencies)
    entries = [name + cap for name, cap in always.items() if cap or name not in declared]
    for extra, lines in project.extras.items():
        known = {*declared, *always, *map(name_of, lines)}
        for name, cap in members(lines).items():
            if name not in known:
                entries.append(f"{name}{cap}; extra == '{name_of(extra)}'")
    return entries


def _members(lines: Sequence[str], uv_table: Mapping[str, Any], *, offline: bool) -> dict[str, str]:
    """The members of the stack that these requirements bring, each with any cap on it."""
    # A name with a source of its own may belong to a stranger on the default index.
    sourced = {name_of(name) for name in uv_table.get("sources", {})}
    lines = [without_local(x) for x in lines if name_of(x) not in sourced and "@" not in x]
    if all(name_of(line) in STACK for line in lines):
        return {}
    if offline:
        raise Unresolved("This is an offline run.")
    if uv := shutil.which("uv"):
        return _by_uv(uv, lines, _index_variables(uv_table))
    if not find_spec("pip"):
        raise Unresolved("Neither uv nor pip is at hand.")
    try:
        return _by_pip(lines)
    except ValueError as error:
        raise Unresolved(str(error)) from None


def _run(
    command: Sequence[str], stdin: str = "", variables: Mapping[str, str] | None = None
) -> str:
    env = {**(variables or {}), **os.environ}
    with tempfile.TemporaryDirectory() as folder:  # away from the routing being migrated
        result = processes.capture(command, stdin=stdin, cwd=folder, env=env, seconds=SECONDS)
    if result.returncode:
        raise Unresolved(redacted(result.stderr.strip()))
    return result.stdout


def _index_variables(uv_table: Mapping[str, Any]) -> dict[str, str]:
    searched = [index for index in uv_table.get("index", []) if not index.get("explicit")]
    variables = {}
    if default := [index["url"] for index in searched if index.get("default")]:
        variables["UV_DEFAULT_INDEX"] = default[0]
    if more := [index["url"] for index in searched if not index.get("default")]:
        variables["UV_INDEX"] = " ".join(more)
    return variables


def _by_uv(uv: str, lines: Sequence[str], variables: Mapping[str, str]) -> dict[str, str]:
    def resolve(requirements: Sequence[str]) -> dict[str, str]:
        options = ["--quiet", "--no-annotate", "--python", sys.executable]
        output = _run([uv, "pip", "compile", "-", *options], "\n".join(requirements), variables)
        pins = re.findall(r"(?m)^(\S+)==(\S+)", output)
        return {name: without_local(version) for name, version in pins if name in STACK}

    found = resolve(lines)
    members = dict.fromkeys(found, "")
    if "torch" in found:
        alone = resolve([*found, *(line for line in lines if name_of(line) in STACK)])
        if Version(found["torch"]) < Version(alone["torch"]):
            members["torch"] = f"<={found['torch']}"
    return members


def _by_pip(lines: Sequence[str]) -> dict[str, str]:
    """One level at a time, since pip would download torch to resolve it."""
    members: dict[str, str] = {}
    seen: set[tuple[str, frozenset[str]]] = set()
    level = [Requirement(line) for line in lines if name_of(line) not in STACK]
    level = [need for need in level if not need.marker or need.marker.evaluate()]
    while level:
        seen.update((name_of(need.name), frozenset(need.extras)) for need in level)
        needs, level = _needs_of(level), []
        for need in needs:
            name = name_of(need.name)
            if name in STACK:
                caps = [str(c) for c in need.specifier if c.operator not in (">", ">=")]
                members[name] = intersect(members.get(name, ""), *caps)
            elif (name, frozenset(need.extras)) not in seen:
                level.append(need)
    return members


def _needs_of(asked: Sequence[Requirement]) -> list[Requirement]:
    """What the releases that pip would pick require here."""
    options = ["--dry-run", "--no-deps", "--quiet", "--ignore-installed", "--report", "-"]
    report = json.loads(_run([sys.executable, "-m", "pip", "install", *options, *map(str, asked)]))
    needs = []
    for item in report["install"]:
        name = name_of(item["metadata"]["name"])
        extras = ["", *(e for need in asked if name_of(need.name) == name for e in need.extras)]
        for need in map(Requirement, item["metadata"].get("requires_dist", [])):
            if not need.marker or any(need.marker.evaluate({"extra": e}) for e in extras):
                need.marker = None
                needs.append(need)
    return needs

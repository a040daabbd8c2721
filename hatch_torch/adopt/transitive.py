"""Finding the members of the stack that arrive through other packages, for `packages`."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from packaging.requirements import Requirement

from hatch_torch import catalog
from hatch_torch.project import Project
from hatch_torch.settings import offline_by_variable
from hatch_torch.versions import both, release, without_local
from hatch_torch.wheels import name_of

SECONDS = 120


class Unresolved(Exception):
    """The installer could not say."""


def _run(command: Sequence[str], text: str = "", env: Mapping[str, str] | None = None) -> str:
    try:
        with tempfile.TemporaryDirectory() as folder:  # away from the routing being migrated
            return subprocess.run(
                command,
                input=text,
                capture_output=True,
                check=True,
                cwd=folder,
                encoding="utf-8",
                env={**(env or {}), **os.environ},
                timeout=SECONDS,
            ).stdout
    except (OSError, subprocess.SubprocessError):
        raise Unresolved from None


def _by_uv(uv: str, lines: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    def resolve(requirements: Sequence[str]) -> dict[str, str]:
        command = [
            uv,
            "pip",
            "compile",
            "-",
            "--quiet",
            "--no-annotate",
            "--python",
            sys.executable,
        ]
        pins = re.findall(r"(?m)^(\S+)==(\S+)", _run(command, "\n".join(requirements), env))
        return {name: without_local(pin) for name, pin in pins if name in catalog.STACK}

    found = resolve(lines)
    members = dict.fromkeys(found, "")
    if "torch" in found:
        alone = resolve([*found, *(line for line in lines if name_of(line) in catalog.STACK)])
        if release(found["torch"]) < release(alone["torch"]):
            members["torch"] = f"<={found['torch']}"
    return members


def _by_pip(lines: Sequence[str]) -> dict[str, str]:
    """One level at a time, since pip would download torch to resolve it."""
    members: dict[str, str] = {}
    seen: set[tuple[str, frozenset[str]]] = set()
    level = [Requirement(line) for line in lines if name_of(line) not in catalog.STACK]
    level = [need for need in level if not need.marker or need.marker.evaluate()]
    while level:
        seen.update((name_of(need.name), frozenset(need.extras)) for need in level)
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-deps", "--quiet"]
        report = _run([*command, "--ignore-installed", "--report", "-", *map(str, level)])
        asked, level = level, []
        for item in json.loads(report)["install"]:
            name = name_of(item["metadata"]["name"])
            extras = ["", *(e for need in asked if name_of(need.name) == name for e in need.extras)]
            for need in map(Requirement, item["metadata"].get("requires_dist", [])):
                if need.marker and not any(need.marker.evaluate({"extra": e}) for e in extras):
                    continue
                need.marker, name = None, name_of(need.name)
                if name in catalog.STACK:
                    caps = [str(s) for s in need.specifier if s.operator not in (">", ">=")]
                    members[name] = both(members.get(name, ""), *caps)
                elif (name, frozenset(need.extras)) not in seen:
                    level.append(need)
    return members


def _members(lines: Sequence[str], uv_table: Mapping[str, Any]) -> dict[str, str]:
    # A name with a source of its own may belong to a stranger on the default index.
    local = {name_of(name) for name in uv_table.get("sources", {})}
    lines = [without_local(x) for x in lines if name_of(x) not in local and "@" not in x]
    if all(name_of(line) in catalog.STACK for line in lines):
        return {}
    if offline_by_variable():
        raise Unresolved
    if uv := shutil.which("uv"):
        indexes = [index for index in uv_table.get("index", []) if not index.get("explicit")]
        default = next((index["url"] for index in indexes if index.get("default")), None)
        env = {"UV_DEFAULT_INDEX": default} if default else {}
        if more := [index["url"] for index in indexes if not index.get("default")]:
            env["UV_INDEX"] = " ".join(more)
        return _by_uv(uv, lines, env)
    if not find_spec("pip"):
        raise Unresolved
    try:
        return _by_pip(lines)
    except ValueError:
        raise Unresolved from None


def packages(project: Project, uv_table: Mapping[str, Any]) -> list[str]:
    """What pip must be told, since the hook cannot see other packages' requirements."""
    own_name = name_of(project.data.get("project", {}).get("name"))
    entries: list[str] = []
    covered: set[str] = set()
    for extra, lines in [(None, project.dependencies), *project.extras.items()]:
        lines = [line for line in lines if name_of(line) != own_name]
        declared = {name_of(line) for line in lines}
        for name, spec in sorted(_members(lines, uv_table).items()):
            if (name not in declared | covered) or (spec and extra is None):
                entries.append(name + spec + (f"; extra == '{name_of(extra)}'" if extra else ""))
        if extra is None:
            covered = declared | {name_of(entry) for entry in entries}
    return entries

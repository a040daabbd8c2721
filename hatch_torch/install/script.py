"""A script with inline metadata (PEP 723), and the launcher that gives it the right torch.

uv takes a script's dependencies only from the script, so it is handed a generated one. That has
the same metadata with torch pinned, and does nothing but start the real script.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from hatch_torch.base import files, processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import dig, parse_toml, read_bytes
from hatch_torch.base.log import redacted
from hatch_torch.environment.environment import Environment
from hatch_torch.install.order import Order, OrderPlanner
from hatch_torch.model.needs import name_of
from hatch_torch.project import stale
from hatch_torch.project.requirements_file import Entry, Option
from hatch_torch.project.settings import Settings
from hatch_torch.project.wishlist import Wishlist, wishlist_of
from hatch_torch.resolve.of_wishlist import machine_for

FORMAT = 1  # part of each launcher's address
_BLOCK = re.compile(r"(?m)^# /// script\n((?:#(?: .*)?\n)*?)# ///$")
_LAUNCH = """
import os, subprocess, sys

for name, value in {variables!r}.items():
    os.environ.setdefault(name, value)
command = [sys.executable, *sys.argv[1:]]
if os.name != "nt":
    os.execv(sys.executable, command)
child = subprocess.Popen(command)
while child.returncode is None:
    try:
        child.wait()
    except KeyboardInterrupt:  # the child gets it too
        pass
sys.exit(child.returncode)
"""
_PYTHON_SECONDS = 900  # uv may have to download one


@dataclass(frozen=True)
class Script:
    path: Path
    metadata: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Script | None:
        """None unless it declares dependencies. What is malformed is for uv to report."""
        text = read_bytes(path).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        block = _BLOCK.search(text)
        try:
            metadata = parse_toml(re.sub(r"(?m)^# ?", "", block[1])) if block else {}
        except ValueError:
            return None
        script = cls(path.resolve(), metadata)
        return script if script.dependencies and script._is_well_formed else None

    @property
    def dependencies(self) -> Any:
        return self.metadata.get("dependencies")

    def uv(self, key: str) -> Any:
        return dig(self.metadata, "tool", "uv", key)

    @property
    def _is_well_formed(self) -> bool:
        def holds(kind: type, items: Any) -> bool:
            return isinstance(items, list) and all(isinstance(item, kind) for item in items)

        sources = self.uv("sources") or {}
        return (
            holds(str, self.dependencies)
            and holds(str, self.uv("constraint-dependencies") or [])
            and holds(dict, self.uv("index") or [])
            and isinstance(sources, dict)
            and all(holds(dict, _as_list(source)) for source in sources.values())
            and isinstance(dig(self.metadata, "tool", "uv") or {}, dict)
        )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Launcher:
    def __init__(self, script: Script, settings: Settings, uv: str, python: str | None) -> None:
        self.script, self.settings, self.uv, self.python = script, settings, uv, python
        self.notes: list[str] = []

    def find(self, say: Callable[[str], None], *, afresh: bool) -> Path | None:
        """None if the script needs none. The answer is kept, so a second run makes no request."""
        script, settings = self.script, self.settings
        python = self.python or os.environ.get("UV_PYTHON")
        asked = (settings.backend, settings.index_url, settings.find_machine(), python)
        key = repr((FORMAT, str(script.path), script.metadata, asked))
        folder = _cache() / hashlib.sha256(key.encode()).hexdigest()[:20]
        path = folder / script.path.with_suffix(".py").name
        if afresh or not path.is_file():
            text, is_settled = self._plan(say)
            if not is_settled:
                path = folder / "unsettled" / path.name
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write(path, text)
        return path if path.stat().st_size else None

    def _plan(self, say: Callable[[str], None]) -> tuple[str, bool]:
        """The launcher's text, and whether it may be kept."""
        environment, metadata = self._empty_environment(), self._portable_metadata()
        wishlist = self._wishlist(environment, metadata["tool"]["uv"])
        if "torch" in map(name_of, metadata["tool"]["uv"]["sources"]):
            say("The script names a source for torch, which is left to it.")
            return "", True
        machine = machine_for(environment, self.settings)
        order = OrderPlanner(wishlist, environment, self.settings, machine).plan()
        if order.choice is None:
            return "", True
        for line in (*self.notes, *wishlist.notes, *order.notes, *order.warnings):
            say(line)
        say(f"Chose torch {order.choice.label}. {order.choice.reasons[0]}")
        metadata["requires-python"] = f"=={environment.python.rstrip('t')}.*"
        self._pin(metadata, order)
        lines = ["/// script", *tomlkit.dumps(metadata).splitlines(), "///"]
        header = "".join(f"# {line}".rstrip() + "\n" for line in lines)
        return header + _LAUNCH.format(variables=order.choice.env), order.is_settled

    def _empty_environment(self) -> Environment:
        """Of the Python that uv would take for the script."""
        requires = {k: v for k, v in self.script.metadata.items() if k == "requires-python"}
        header = "".join(f"# {line}\n" for line in tomlkit.dumps(requires).splitlines())
        probe = _cache() / f"python-{hashlib.sha256(header.encode()).hexdigest()[:20]}.py"
        text = (
            f"# /// script\n{header}# dependencies = []\n# ///\nimport sys\nprint(sys.executable)\n"
        )
        files.write(probe, text)
        options = [f"--python={self.python}"] if self.python else []
        options += ["--offline"] * self.settings.offline
        env = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        command = [self.uv, "run", "--quiet", *options, str(probe)]
        result = processes.capture(command, env=env, seconds=_PYTHON_SECONDS)
        if result.returncode:
            raise HatchTorchError(redacted(f"uv has no Python for the script.\n{result.stderr}"))
        return replace(Environment.of(result.stdout.strip().splitlines()[-1]), paths=[], origins={})

    def _portable_metadata(self) -> dict[str, Any]:
        """With absolute paths, and with no route to one machine's build of torch."""
        script, table = self.script, dict(dig(self.script.metadata, "tool", "uv") or {})

        def absolute(place: Any) -> Any:
            return place if "://" in str(place) else str(script.path.parent / str(place))

        def is_stale(url: Any) -> bool:
            found = stale.is_torch_index(str(url), self.settings.index_url)
            if found:
                self.notes.append(f"The script's index {url} gives way to this machine's build.")
            return found

        indexes = [{**i, "url": absolute(i.get("url"))} for i in table.get("index", [])]
        gone = [index for index in indexes if is_stale(index["url"])]
        table["index"] = [index for index in indexes if index not in gone]
        for key in ("extra-index-url", "find-links"):
            table[key] = [absolute(u) for u in _as_list(table.get(key, [])) if not is_stale(u)]
        if is_stale(table.get("index-url", "")):
            del table["index-url"]

        names_gone, sources = [index.get("name", "") for index in gone], {}
        for name, value in table.get("sources", {}).items():
            kept = [source for source in _as_list(value) if source.get("index") not in names_gone]
            if kept:
                sources[name] = [
                    {**s, "path": absolute(s["path"])} if "path" in s else s for s in kept
                ]
        table["sources"] = sources
        return {**script.metadata, "tool": {"uv": table}}

    def _wishlist(self, environment: Environment, table: dict[str, Any]) -> Wishlist:
        """Less the packages with a source, for which the default index must not be asked."""
        place, sourced = self.script.path.name, set(map(name_of, table["sources"]))
        entries = [Entry(t, place) for t in self.script.dependencies if name_of(t) not in sourced]
        entries += [
            Entry(text, place, is_constraint=True)
            for text in table.get("constraint-dependencies", [])
        ]
        options = [Option("--find-links", url, place) for url in table["find-links"]]
        options += [Option("--extra-index-url", url, place) for url in table["extra-index-url"]]
        options += (
            [Option("--index-url", table["index-url"], place)] if "index-url" in table else []
        )
        for index in (index for index in table["index"] if not index.get("explicit")):
            flag = "--index-url" if index.get("default") else "--extra-index-url"
            flag = "--find-links" if index.get("format") == "flat" else flag
            options.append(Option(flag, index["url"], place))
        wishlist = wishlist_of(entries, options, environment, self.settings)
        wishlist.is_partial = bool(sourced)
        return wishlist

    def _pin(self, metadata: dict[str, Any], order: Order) -> None:
        table = metadata["tool"]["uv"]
        sourced = set(map(name_of, table["sources"]))
        required = [text for text in self.script.dependencies if name_of(text) in sourced]
        required += [wish.line for wish in order.wishes if not wish.entry.is_constraint]
        required += [str(pin) for pin in order.required if pin.name not in sourced]
        limits = [wish.line for wish in order.wishes if wish.entry.is_constraint]
        limits += [str(pin) for pin in order.limits if pin.name not in sourced]
        metadata["dependencies"], table["constraint-dependencies"] = required, limits
        metadata["tool"]["uv"] = {
            key: value for key, value in table.items() if value not in ([], {})
        }


def _cache() -> Path:
    base = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache", "hatch-torch", "scripts")

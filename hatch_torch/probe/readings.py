"""What a probe read. While each reading is the same, so is the Machine, and no probe need load."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, cast

from hatch_torch.probe import probe
from hatch_torch.probe.system import System

# Running a tool is left out: a stored file must not say what to run.
_FILES = ("read", "listdir", "exists", "may_use", "link_name", "which")
_REPEATABLE = (*_FILES, "glibc", "sysctl", "display_adapters")


class _Unrepeatable(Exception):
    pass


def _answer(system: System, question: Sequence[str]) -> Any:
    name, *arguments = question
    if name == "env":
        return system.env.get(*arguments)
    if name not in _REPEATABLE:
        raise _Unrepeatable
    return getattr(system, name)(*arguments)


def _digest(system: System, answers: list[Any]) -> str:
    facts = (system.os, system.arch, system.python, answers)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


class _Noting:
    """Stands in for a System, and for the `get` and `in` of its `env`."""

    def __init__(self, system: System) -> None:
        self.os, self.arch, self.python, self.env = system.os, system.arch, system.python, self
        self._system = system
        self.noted: dict[tuple[str, ...], Any] = {}

    def _ask(self, *question: str) -> Any:
        if question not in self.noted:
            self.noted[question] = _answer(self._system, question)
        return self.noted[question]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _REPEATABLE:
            raise _Unrepeatable
        return lambda *arguments: self._ask(name, *arguments)

    def get(self, name: str, default: str | None = None) -> Any:
        return self._ask("env", name) if name in self else default

    def __contains__(self, name: str) -> bool:
        return self._ask("env", name) is not None


def take(system: System, machine: str) -> dict[str, Any] | None:
    """The readings behind the Machine whose repr is given. None if it takes a tool to find it."""
    noting = _Noting(system)
    try:
        if repr(probe(cast(System, noting))) != machine:
            return None
    except _Unrepeatable:
        return None
    return {"questions": [*noting.noted], "digest": _digest(system, [*noting.noted.values()])}


def unchanged(system: System, readings: dict[str, Any] | None) -> bool:
    if not readings:
        return False
    try:
        answers = [_answer(system, question) for question in readings["questions"]]
    except _Unrepeatable:
        return False
    return bool(_digest(system, answers) == readings["digest"])

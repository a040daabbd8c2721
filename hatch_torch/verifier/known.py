"""Known failures, from known.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from hatch_torch.base.files import read_toml
from hatch_torch.probe.hidden import in_container
from hatch_torch.verifier import shadows
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding, Remedy
from hatch_torch.verifier.trial import Step

_UNKNOWN = Advice(
    "Search PyTorch's issues for this error, and report it with `verify-torch --json`."
)


class Failure(NamedTuple):
    id: str
    pattern: str
    cause: str
    fix: str
    when: str = ""
    reinstall: bool = False

    @property
    def advice(self) -> Advice:
        return Advice(self.fix, Remedy.REINSTALL if self.reinstall else Remedy.BY_HAND)


@cache
def failures() -> list[Failure]:
    table = read_toml(os.path.join(os.path.dirname(__file__), "known.toml"))
    return [Failure(name, **entry) for name, entry in table.items()]


def recognise(text: str, circumstances: Collection[str] = ()) -> tuple[Failure, str] | None:
    """The first failure that matches, and the line that gave it away."""
    for failure in failures():
        if failure.when and failure.when not in circumstances:
            continue
        for line in reversed(text.splitlines()):
            if re.search(failure.pattern, line[:2000], re.IGNORECASE):
                return failure, line.strip()
    return None


def diagnose(facts: Facts, name: str, step: Step, subject: str) -> Finding:
    """The finding for a step that failed."""
    circumstances = {name}
    if facts.torch:
        circumstances.add(facts.torch.device)
    if facts.machine.wsl:
        circumstances.add("wsl")
    if in_container(facts.system):
        circumstances.add("container")
    if shadows.libraries(facts):
        circumstances.add("shadowed")
    if step.hung:
        circumstances.add("hung")
    whole = f"{step.log}\n{step.error}".strip()
    # A warning on the way counts only when the error itself says nothing.
    if found := recognise(step.error or "", circumstances) or recognise(whole, circumstances):
        failure, line = found
        return Finding(name, "fail", f"{subject}. {failure.cause}\n{line}", failure.advice)
    return Finding(name, "fail", f"{subject}, with an unknown error:\n{whole}", _UNKNOWN)

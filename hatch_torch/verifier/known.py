"""Known failures, from known.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple

from hatch_torch.base.files import read_toml
from hatch_torch.verifier.worker import Step


class Failure(NamedTuple):
    """known.toml says what the fields mean."""

    id: str
    pattern: str
    cause: str
    fix: str
    fix_on_windows: str = ""
    fix_on_macos: str = ""
    when: str = ""
    linux_only: bool = False
    mend: Literal["build", "package", "companion", "numpy"] | None = None
    damage: bool = False
    broad: bool = False
    harmless: bool = False
    no_gpu: bool = False
    occupied: bool = False
    no_code: bool = False

    def fix_on(self, system: str) -> str:
        return {"windows": self.fix_on_windows, "macos": self.fix_on_macos}.get(system) or self.fix

    def applies(self, circumstances: Collection[str]) -> bool:
        if self.linux_only and ("windows" in circumstances or "macos" in circumstances):
            return False
        return not self.when or self.when in circumstances


class Recognised(NamedTuple):
    failure: Failure
    line: str  # the one that gave it away


@cache
def failures() -> list[Failure]:
    table = read_toml(os.path.join(os.path.dirname(__file__), "known.toml"))
    return [Failure(name, **entry) for name, entry in table.items()]


def recognise(text: str, circumstances: Collection[str] = ()) -> Recognised | None:
    """The first failure that matches."""
    for failure in failures():
        if not failure.applies(circumstances):
            continue
        for line in reversed(text.splitlines()):
            if re.search(failure.pattern, line[:2000], re.IGNORECASE):
                return Recognised(failure, line.strip())
    return None


def recognise_step(step: Step, circumstances: Collection[str]) -> Recognised | None:
    """A warning on the way counts only when the error itself says nothing."""
    if step.hung:
        circumstances = {*circumstances, "hung"}
    return recognise(step.error or "", circumstances) or recognise(step.log, circumstances)

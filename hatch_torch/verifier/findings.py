"""What a check found, before it becomes a line of the report."""

from __future__ import annotations

import enum
from typing import NamedTuple

from hatch_torch.base.log import redacted
from hatch_torch.model.results import Check, Status

FIX = "verify-torch --fix"


class Remedy(enum.Enum):
    BY_HAND = enum.auto()  # as for any problem of the host's
    REINSTALL = enum.auto()  # `--fix` may act on it


class Advice(NamedTuple):
    text: str
    remedy: Remedy = Remedy.BY_HAND


def reinstall(text: str) -> Advice:
    return Advice(text, Remedy.REINSTALL)


class Finding(NamedTuple):
    id: str
    status: Status
    detail: str
    advice: Advice | None = None

    @property
    def failed(self) -> bool:
        return self.status == "fail"

    @property
    def remedy(self) -> Remedy | None:
        return self.advice.remedy if self.advice else None

    def as_check(self) -> Check:
        """Redacted, since a report is made to be pasted in public."""
        fix = redacted(self.advice.text) if self.advice else None
        return Check(self.id, self.status, redacted(self.detail), fix)

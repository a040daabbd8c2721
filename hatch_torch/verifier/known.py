"""Known failures, from known.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from hatch_torch.files import read_toml


class Failure(NamedTuple):
    id: str
    pattern: str
    cause: str
    fix: str
    when: str = ""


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

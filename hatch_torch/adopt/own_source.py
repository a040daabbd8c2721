"""A project's requirement on hatch-torch itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hatch_torch.adopt.changes import Changes
from hatch_torch.deliver import origin

_GIT_REVISION = re.compile(r"(git\+\w+://[^/]*/[^@#\s]*)(@[^#\s]*)?")


def requirement() -> str:
    if found := origin.installed_from():
        return found
    # Run from a bare checkout, or installed by name, so from an index that the user trusts.
    checkout = Path(__file__).parents[2]
    if (checkout / "pyproject.toml").is_file():
        return f"hatch-torch @ {checkout.as_uri()}"
    return f"hatch-torch>={version('hatch-torch')}"


def warnings(ours: str) -> Iterator[str]:
    if "file:" in ours:
        yield (
            f"Warning: `{ours}` is a local path, which teammates will not have. "
            "Before you commit, change it to a git URL."
        )
    elif "@" not in ours:
        yield (
            "Warning: hatch-torch is required by name, as it was installed. It is not on PyPI, so "
            "make sure that only your own index can supply it, or change it to a git URL."
        )


def bring_up_to_date(changes: Changes, ours: str) -> None:
    """What this release writes may mean nothing to the one that the project names."""
    for document in changes.documents:
        groups = [("dependency-groups", name) for name in document.get("dependency-groups") or {}]
        for keys in (("build-system", "requires"), *groups):
            document.revise(keys, partial(_moved, ours=ours, notes=changes.notes))


def _moved(line: Any, ours: str, notes: list[str]) -> Any:
    if not origin.is_ours(line) or line.startswith(ours):
        return line
    theirs, new = _GIT_REVISION.search(line), _GIT_REVISION.search(ours)
    if theirs and new and theirs[1] == new[1]:
        notes.append(f"Moved hatch-torch to the commit that wrote these lines: {new[0]}")
        return line.replace(theirs[0], new[0])
    notes.append(
        f"Warning: the project gets hatch-torch from another source than this `init`, which is "
        f"`{ours}`. If that one is older, move it on, since it may not know the new lines."
    )
    return line

"""A project's requirement on hatch-torch itself."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from hatch_torch.project import origin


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
            "Before you commit, change it to a git URL wherever `init` wrote it."
        )
    elif "@" not in ours:
        yield (
            "Warning: hatch-torch is required by name, as it was installed. It is not on PyPI, so "
            "make sure that only your own index can supply it, or change it to a git URL."
        )

"""Errors that are shown as one message, with no traceback."""

from __future__ import annotations

from collections.abc import Iterable


class HatchTorchError(Exception):
    """Something the user can fix. The message names the cause and the next step."""


class Refusal(HatchTorchError):
    """No build fits the machine and the project."""


class IndexFailure(HatchTorchError):
    """A wheel index gave no usable answer."""

    @property
    def cause(self) -> str:
        return str(self).partition(". ")[0]


def suggest(word: str, valid: Iterable[str]) -> str:
    """'Did you mean ...?', naming the valid word nearest to `word`."""
    from difflib import get_close_matches

    return f"Did you mean {get_close_matches(word.lower(), list(valid), 1, 0)[0]!r}?"

"""A report as text: the verdict, then what needs action, then what passed."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Callable, Iterable

Row = tuple[str, str, str, str | None]  # a Check: its id, status, detail and fix
_NARROWEST_COLUMN = 40
_WIDEST_NAME = 16
_NO_BREAK = "\0"


def terminal_width() -> int:
    """Return the terminal's width, or 0 for a pipe or a file, where lines are not wrapped."""
    return shutil.get_terminal_size(fallback=(0, 0)).columns


def _wrapped(text: str, width: int) -> list[str]:
    """Wrap a text.

    A command in backticks stays on one line if it fits, so that it can be copied.
    """
    if width <= 0:
        return text.splitlines()

    def kept_whole(command: re.Match[str]) -> str:
        return command[0].replace(" ", _NO_BREAK) if len(command[0]) < width else command[0]

    lines = []
    for line in text.splitlines():
        lines += textwrap.wrap(re.sub("`[^`]+`", kept_whole, line), width, break_on_hyphens=False)
    return [line.replace(_NO_BREAK, " ") for line in lines]


def render(
    verdict: str,
    checks: Iterable[Row],
    *,
    with_skipped: bool = False,
    paint: Callable[[str, str], str] = lambda text, status: text,
) -> str:
    """Return a report's text, wrapped to the terminal. `paint` colours a text by its status."""
    width = terminal_width()
    groups = [("fail", "warn"), ("pass", "skip") if with_skipped else ("pass",)]
    rows = [row for row in checks if with_skipped or row[1] != "skip"]
    longest_name = max((len(row[0]) for row in rows), default=0)
    column = 8 + min(longest_name, _WIDEST_NAME)  # the status and two gaps take 8
    if 0 < width < column + _NARROWEST_COLUMN:
        column = 6  # so each text goes under its name

    status = "fail" if any(row[1] == "fail" for row in rows) else "pass"
    blocks = ["\n".join(paint(line, status) for line in _wrapped(verdict, width))]
    text_width = max(width - column, 1) if width else 0
    for group in groups:
        in_group = [row for row in rows if row[1] in group]
        in_group.sort(key=lambda row: group.index(row[1]))
        lines = []
        for row in in_group:
            lines += _row_lines(row, column, text_width, paint)
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks))


def _row_lines(
    row: Row, column: int, text_width: int, paint: Callable[[str, str], str]
) -> list[str]:
    """Return a check's lines. Its text starts at `column`, beside its name if there is room."""
    name, status, detail, fix = row
    text = f"{detail}\nFix: {fix}" if fix else detail
    body = [" " * column + line for line in _wrapped(text, text_width)]
    head = f"{paint(status, status)}  {name}"
    head_width = len(f"{status}  {name}")  # colour codes take no room
    if body and head_width + 2 <= column:
        return [head + body[0][head_width:], *body[1:]]
    return [head, *body]

"""A report as text: the verdict, then what needs action, then what is sound."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Callable, Iterable

Row = tuple[str, str, str, str | None]  # a Check
_NARROWEST_COLUMN = 40
_WIDEST_NAME = 16
_NO_BREAK = "\0"


def terminal_width() -> int:
    """0 for a pipe or a file, where lines are kept whole."""
    return shutil.get_terminal_size(fallback=(0, 0)).columns


def _wrapped(text: str, width: int) -> list[str]:
    """Commands and paths stay whole where they fit, so that they can be copied."""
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
    width = terminal_width()
    groups = [("fail", "warn"), ("pass", "skip") if with_skipped else ("pass",)]
    rows = [row for row in checks if with_skipped or row[1] != "skip"]
    column = 8 + min(max((len(row[0]) for row in rows), default=0), _WIDEST_NAME)
    if 0 < width < column + _NARROWEST_COLUMN:
        column = 6  # so each text goes under its name

    status = "fail" if any(row[1] == "fail" for row in rows) else "pass"
    blocks = ["\n".join(paint(line, status) for line in _wrapped(verdict, width))]
    for group in groups:
        lines = []
        in_group = (row for status in group for row in rows if row[1] == status)
        for name, status, detail, fix in in_group:
            text = f"{detail}\nFix: {fix}" if fix else detail
            body = [
                " " * column + line for line in _wrapped(text, width and max(width - column, 1))
            ]
            head, used = f"{paint(status, status)}  {name}", len(f"{status}  {name}")
            if body and used + 2 <= column:
                lines += [head + body[0][used:], *body[1:]]
            else:
                lines += [head, *body]
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks))

"""Reach the user from inside a build, whose output the installer hides."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from hatch_torch.base.log import redacted


@contextlib.contextmanager
def installers_stderr() -> Iterator[IO[str] | None]:
    """Open the terminal or the pipe that the installer writes to. None if there is neither."""
    path = {"linux": f"/proc/{os.getppid()}/fd/2", "win32": "CONOUT$"}.get(sys.platform, "/dev/tty")
    with contextlib.ExitStack() as stack:
        stream = None
        with contextlib.suppress(OSError):
            # In a plain file, the installer would write over our lines.
            if sys.platform != "linux" or not stat.S_ISREG(os.stat(path).st_mode):
                stream = stack.enter_context(open(path, "w", errors="backslashreplace"))
        yield stream


def tell(lines: Iterable[str]) -> None:
    """Show lines beside the installer's own output, where that is possible."""
    text = "".join(f"hatch-torch: {redacted(line)}\n" for line in lines)
    if text:
        with contextlib.suppress(OSError), installers_stderr() as stream:
            print(text, end="", file=stream or sys.stderr, flush=True)

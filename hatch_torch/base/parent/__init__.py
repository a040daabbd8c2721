"""The command line and the folder of the program that started this one."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)


class Parent(NamedTuple):
    """The parent process's arguments and working folder."""

    command: list[str]
    folder: Path


def parent_variable(name: str) -> str | None:
    """Return a variable as the parent got it, on Linux. An installer changes some for a build."""
    try:
        entries = os.fsdecode(Path(f"/proc/{os.getppid()}/environ").read_bytes()).split("\0")
    except OSError:
        return None
    values = (entry.partition("=")[2] for entry in entries if entry.startswith(f"{name}="))
    return next(values, None)


def find_parent() -> Parent | None:
    """Return the parent process, or None if the system hides it, as some sandboxes do."""
    try:
        if sys.platform == "win32":
            from hatch_torch.base.parent.windows import read_parent

            command, folder = read_parent()
        elif sys.platform == "darwin":
            from hatch_torch.base.parent.macos import read_process

            command, folder = read_process(os.getppid())
        else:
            process = Path(f"/proc/{os.getppid()}")
            command = os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]
            folder = os.readlink(process / "cwd")
    except OSError as error:
        logger.debug("The parent process cannot be read: %s", error)
        return None
    return Parent(command, Path(folder)) if os.path.isdir(folder) else None

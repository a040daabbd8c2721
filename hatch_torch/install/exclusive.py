"""One install at a time in an environment, and the remains of one that was cut short."""

from __future__ import annotations

import contextlib
import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from hatch_torch.environment.environment import Environment

# Both are empty, so they have no format to change.
_LOCK, _UNFINISHED = ".hatch-torch.lock", ".hatch-torch-unfinished"
_PAUSE = 0.05
logger = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(
    environment: Environment, *, shared: bool = False, on_wait: Callable[[str], None]
) -> Iterator[bool]:
    """Yields whether it had to wait. The system lets go of the lock when a process dies."""
    had_to_wait = False
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(open(Path(environment.prefix, _LOCK), "ab")).fileno()
            while not _take(descriptor, shared=shared):
                if not had_to_wait:
                    on_wait(f"Waiting for another install into {environment.prefix}...")
                had_to_wait = True
                time.sleep(_PAUSE)
            stack.callback(_release, descriptor)
        except OSError as error:  # as in a read-only environment
            logger.debug("Going on without a lock: %s", error)
        yield had_to_wait


if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int, *, shared: bool) -> bool:
        """No lock is shared here."""
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _take(descriptor: int, *, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _release(descriptor: int) -> None:
        """Closing would not do, since a child that was forked meanwhile shares the descriptor."""
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def was_cut_short(environment: Environment) -> bool:
    return Path(environment.prefix, _UNFINISHED).exists()


def note_the_start(environment: Environment) -> None:
    with contextlib.suppress(OSError):
        open(Path(environment.prefix, _UNFINISHED), "ab").close()  # an earlier time stays


def note_the_end(environment: Environment) -> None:
    with contextlib.suppress(OSError):
        Path(environment.prefix, _UNFINISHED).unlink()


def clear_the_remains(environment: Environment) -> None:
    """Make the installer forget each half-written package, which it would take for whole."""
    started = Path(environment.prefix, _UNFINISHED).stat().st_mtime
    prefix = Path(environment.prefix).resolve()
    for site in {Path(path).resolve() for path in environment.paths}:
        if prefix not in site.parents or not site.is_dir():
            continue
        for info in site.glob("*.dist-info"):
            # Both installers write these two last.
            is_finished = all((info / name).is_file() for name in ("INSTALLER", "RECORD"))
            if not is_finished and info.stat().st_mtime >= started:
                shutil.rmtree(info)
        for set_aside in site.glob("~*"):  # by pip, while it replaces a package
            shutil.rmtree(set_aside, ignore_errors=True)

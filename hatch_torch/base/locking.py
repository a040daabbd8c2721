"""Taking turns with other processes, by a lock on an empty file."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PAUSE = 0.05
logger = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(
    path: Path, *, shared: bool = False, on_wait: Callable[[], None] = lambda: None
) -> Iterator[bool]:
    """Hold a lock on a file, and yield whether another process made us wait for it.

    The system releases the lock if this process dies. If the file cannot be locked at all, the
    caller goes on without a lock.
    """
    had_to_wait = False
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = stack.enter_context(open(path, "ab")).fileno()
            while not _try_lock(descriptor, shared=shared):
                if not had_to_wait:
                    on_wait()
                had_to_wait = True
                time.sleep(_PAUSE)
            stack.callback(_release, descriptor)
        except OSError as error:  # as in a read-only folder
            logger.debug("Going on without a lock: %s", error)
        yield had_to_wait


if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, *, shared: bool) -> bool:
        """Try to take the lock, and return whether that worked.

        On Windows it is always exclusive.
        """
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(descriptor: int, *, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _release(descriptor: int) -> None:
        """Unlock the file. Closing it is not enough if a forked child shares the descriptor."""
        fcntl.flock(descriptor, fcntl.LOCK_UN)

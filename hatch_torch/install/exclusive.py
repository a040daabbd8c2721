"""One install at a time in an environment."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from hatch_torch.base import locking
from hatch_torch.environment.environment import Environment

_LOCK = ".hatch-torch.lock"  # it is empty, so it has no format to change


def locked(
    environment: Environment, *, shared: bool = False, on_wait: Callable[[str], None]
) -> contextlib.AbstractContextManager[bool]:
    """Hold the environment's lock, and yield whether it had to be waited for."""
    notice = f"Waiting for another install into {environment.prefix}..."
    path = Path(environment.prefix, _LOCK)
    return locking.locked(path, shared=shared, on_wait=lambda: on_wait(notice))

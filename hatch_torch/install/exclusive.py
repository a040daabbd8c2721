"""One install at a time in an environment, and the remains of one that was cut short."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from hatch_torch.base import locking
from hatch_torch.environment.environment import Environment

# Both are empty, so they have no format to change.
_LOCK, _UNFINISHED = ".hatch-torch.lock", ".hatch-torch-unfinished"


def locked(
    environment: Environment, *, shared: bool = False, on_wait: Callable[[str], None]
) -> contextlib.AbstractContextManager[bool]:
    """Yields whether it had to wait."""
    notice = f"Waiting for another install into {environment.prefix}..."
    path = Path(environment.prefix, _LOCK)
    return locking.locked(path, shared=shared, on_wait=lambda: on_wait(notice))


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

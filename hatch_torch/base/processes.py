"""Run and log child processes, with a time limit for those that may hang."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import IO

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import PathLike
from hatch_torch.base.shell import Shell

logger = logging.getLogger(__name__)


def shown(command: Sequence[str]) -> str:
    """Return a command as one would type it on this system."""
    return Shell.default().command(command)


def call(
    command: Sequence[str],
    *,
    variables: Mapping[str, str] | None = None,
    stdout: IO[str] | None = None,
) -> int:
    """Run a program with its output shown, and return its exit status.

    `variables` are added to its environment.
    """
    logger.debug("Running %s", shown(command))
    try:
        return subprocess.call(command, env={**os.environ, **(variables or {})}, stdout=stdout)
    except OSError as error:
        raise HatchTorchError(f"Cannot run {command[0]}: {error.strerror}.") from None


def capture(
    command: Sequence[str],
    *,
    seconds: float,
    stdin: str = "",
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program, and return its status and its UTF-8 output.

    This never raises. As in a shell, the status is 127 if the program could not start, and 124 if
    it ran for longer than `seconds`.
    """
    logger.debug("Running %s", shown(command))
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            cwd=cwd,
            env=env,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        result = subprocess.CompletedProcess(command, 127, "", f"{command[0]}: {error.strerror}")
    except subprocess.TimeoutExpired:
        late = f"{command[0]} did not finish within {seconds} seconds."
        result = subprocess.CompletedProcess(command, 124, "", late)
    if result.returncode:
        logger.debug("It ended with status %s: %s", result.returncode, result.stderr.strip())
    return result


class Child:
    """A process that may hang or crash, as anything that loads a GPU driver may.

    Its output goes to a file, since a hung grandchild would keep a pipe open.
    """

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> None:
        logger.debug("Starting %s", shown(command))
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by finish)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        # Popen.wait polls when given a timeout, which adds up to 50 ms.
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()

    def ended_within(self, seconds: float) -> bool:
        """Wait for at most `seconds`, and return whether the process has ended."""
        self._waiter.join(seconds)
        return not self._waiter.is_alive()

    def written(self) -> int:
        """Return how many bytes the process has printed so far."""
        return os.fstat(self._output.fileno()).st_size

    def kill(self) -> None:
        """Kill the process, without waiting, since one that is stuck in a driver may not die."""
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def finish(self) -> tuple[int | None, str]:
        """Stop the process, and return its exit status and output.

        The status is None if it had to be killed.
        """
        code = self._process.returncode
        logger.debug("It %s", "was stopped" if code is None else f"ended with status {code}")
        self.kill()
        with self._output as output:
            output.seek(0)
            return code, output.read(2**22).decode("utf-8", "replace")


def run_with_deadline(
    command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None
) -> tuple[int | None, str]:
    """Run a program that may hang, and return its exit status and output.

    The status is None if it had to be killed.
    """
    child = Child(command, env)
    try:
        child.ended_within(seconds)
    finally:
        result = child.finish()
    return result

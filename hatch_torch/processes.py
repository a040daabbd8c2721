"""Child processes that cannot hold us up."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence


class Child:
    """Output goes to a file, since a hung grandchild would keep a pipe open."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> None:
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
        self._waiter.join(seconds)
        return not self._waiter.is_alive()

    def written(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def kill(self) -> None:
        """A process stuck in a driver may ignore this, so it is not waited for."""
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def finish(self) -> tuple[int | None, str]:
        """The exit status, or None if it had to be killed, and the output."""
        code = self._process.returncode
        self.kill()
        with self._output as output:
            output.seek(0)
            return code, output.read(2**22).decode("utf-8", "replace")


def run_with_deadline(
    command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None
) -> tuple[int | None, str]:
    child = Child(command, env)
    try:
        child.ended_within(seconds)
    finally:
        result = child.finish()
    return result

"""Running the child script, and reading what became of each of its steps."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hatch_torch.base.processes import Child
from hatch_torch.catalog.stack import COMPANIONS, TRITON
from hatch_torch.environment.environment import Environment
from hatch_torch.verifier import child
from hatch_torch.verifier.child import MARK

STALL_SECONDS = 60
TOTAL_SECONDS = 600

Progress = Callable[[str], None]


class Step(NamedTuple):
    value: Any = None
    error: str | None = None
    log: str = ""  # what it printed, warnings included
    hung: bool = False


def parse_steps(output: str) -> tuple[dict[str, Step], str | None]:
    """The steps, and the one that never ended."""
    steps: dict[str, Step] = {}
    running, log = None, []
    for line in output.splitlines():
        try:
            event = json.loads(line[len(MARK) :]) if line.startswith(MARK) else None
        except ValueError:
            event = None
        if not isinstance(event, dict):
            if line.strip():
                log.append(line)
        elif "start" in event:
            running, log = str(event["start"]), []
        elif "end" in event:
            steps[str(event["end"])] = Step(event.get("value"), event.get("error"), "\n".join(log))
            running = None
    if not steps:  # Python itself may have failed to start
        running = running or "torch"
    if running:
        steps[running] = Step(log="\n".join(log))
    return steps, running


def _ending(code: int | None) -> str:
    if code is None:
        return f"The process hung, and was stopped after {STALL_SECONDS} seconds without progress."
    if code < 0:
        names = {int(number): number.name for number in signal.Signals}
        return f"The process was killed by {names.get(-code, f'signal {-code}')}."
    return f"The process ended abruptly, with status {hex(code) if code > 255 else code}."


class Trial:
    """Starts at once, so that the import overlaps everything else."""

    def __init__(self, environment: Environment, *, static: bool) -> None:
        self._environment, self._static = environment, static
        self._crashed: dict[str, Step] = {}
        self._child = self._start()

    def _start(self) -> Child:
        smoke_tests = {name: companion.smoke_test for name, companion in COMPANIONS.items()}
        plan = {
            "path": self._environment.paths,
            "companions": {**smoke_tests, TRITON: ""},
            "static": self._static,
            "skip": list(self._crashed),
        }
        env = {**os.environ, "PYTHONIOENCODING": "utf-8:replace"}
        return Child([self._environment.interpreter, "-u", child.__file__, json.dumps(plan)], env)

    def stop(self) -> None:
        self._child.kill()

    def _wait(self, progress: Progress) -> None:
        started = moved = time.monotonic()
        size = 0
        while not self._child.ended_within(0.25):
            progress("Importing and trying torch")
            now, written = time.monotonic(), self._child.written()
            if written != size:
                size, moved = written, now
            if now - moved > STALL_SECONDS or now - started > TOTAL_SECONDS:
                return

    def steps(self, progress: Progress) -> dict[str, Step]:
        """After a crash the child starts again without that step, so that the rest is tried."""
        while True:
            self._wait(progress)
            code, output = self._child.finish()
            steps, unfinished = parse_steps(output)
            if unfinished:
                self._crashed[unfinished] = steps[unfinished]._replace(
                    error=_ending(code), hung=code is None
                )
            if unfinished in (None, "torch") or code is None:
                return {**steps, **self._crashed}
            self._child = self._start()

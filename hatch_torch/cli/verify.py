"""The `verify-torch` command."""

from __future__ import annotations

import argparse
import importlib
import os
import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

from hatch_torch.base import log, processes
from hatch_torch.cli.common import add_common_options, guarded, print_json
from hatch_torch.environment.environment import Environment
from hatch_torch.model.results import Check, Report
from hatch_torch.verifier import checklist
from hatch_torch.verifier.checklist import Examination

_COLOURS = {"pass": 32, "warn": 33, "fail": 31, "skip": 2}
_QUIET_SECONDS = 5  # in a log, say nothing unless it is slow


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="verify-torch", description="Prove that torch works here, or say what to fix."
    )
    parser.add_argument(
        "--require", choices=checklist.REQUIREMENTS, type=str.lower, help="fail without this device"
    )
    for flag, summary in {
        "--static": "check the build against the machine, and run nothing on a device",
        "--fix": "install the right stack if an install can help, and check again",
        "--yes": "with --fix, do not ask first",
        "--cpp": "also build and run a CMake program against torch",
        "--offline": "with --fix, make no connection",
        "--json": "print one JSON object",
    }.items():
        parser.add_argument(flag, action="store_true", help=summary)
    add_common_options(parser)
    args = parser.parse_args(argv)
    if args.yes and not args.fix:
        parser.error("--yes goes with --fix")
    return args


def _examine(args: argparse.Namespace) -> Examination:
    started, live = time.monotonic(), sys.stderr.isatty()
    shown = ""

    def progress(activity: str) -> None:
        nonlocal shown
        seconds = int(time.monotonic() - started)
        if live:
            shown = f"{activity}... {seconds} s".ljust(len(shown))
            print(f"\r{shown}", end="", file=sys.stderr, flush=True)
        elif seconds >= _QUIET_SECONDS and shown != activity:
            shown = activity
            print(f"{activity}...", file=sys.stderr, flush=True)

    try:
        return checklist.examine(
            Environment.current(),
            require=args.require,
            static=args.static,
            cpp=args.cpp,
            progress=progress,
        )
    finally:
        if live and shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)


def _print(report: Report) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colour = colour and os.environ.get("TERM") != "dumb"

    def paint(text: str, status: str) -> str:
        return f"\033[{_COLOURS[status]}m{text}\033[0m" if colour else text

    print(paint(report.verdict, "pass" if report.ok else "fail"), end="\n\n")
    width = max(len(check.id) for check in report.checks)
    for check in report.checks:
        lines = check.detail.splitlines() + (f"Fix: {check.fix}".splitlines() if check.fix else [])
        print(f"{paint(check.status, check.status)}  {check.id:<{width}}  {lines[0]}")
        for line in lines[1:]:
            print(" " * (width + 8) + line)
    sys.stdout.flush()


def _agreed() -> bool:
    print("Run this? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin is not None and sys.stdin.readline().strip().lower() in ("y", "yes")


def _repair(examination: Examination, args: argparse.Namespace) -> int | None:
    """The installer's exit status, or None if nothing was run."""
    from hatch_torch.install.repair import plan_repair

    repair = plan_repair(examination, offline=args.offline)
    if repair is None:
        print("No install can mend this, so nothing was changed.", file=sys.stderr)
        return None
    variables = [f"{name}={shlex.quote(value)}" for name, value in repair.variables.items()]
    print(f"{examination.report.verdict}\nTo fix it:", file=sys.stderr)
    for command in repair.commands:
        print(" ", *variables, processes.shown(command), file=sys.stderr, flush=True)
    if not args.yes and not _agreed():
        print("\nNothing was changed. In a script, pass --yes.", file=sys.stderr)
        return None
    status = repair.run()
    if status:
        print(f"The installer failed, with status {status}.", file=sys.stderr)
    return 1 if status < 0 else status


def _verify(args: argparse.Namespace) -> int:
    examination = _examine(args)
    report = examination.report
    status = _repair(examination, args) if args.fix and not report.ok else None
    if status == 0:
        importlib.invalidate_caches()
        report = _examine(args).report
    if args.json:
        print_json(report.to_json())
    else:
        _print(report)
    return status or int(not report.ok)


def _unchecked(message: str) -> dict[str, Any]:
    """A refusal still has a report's keys."""
    check = Check("setup", "fail", message, "Correct that, and run verify-torch again.")
    return Report(f"FAILED: {message.splitlines()[0]}", (check,)).to_json()


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    log.configure(verbose=args.verbose)
    return guarded("verify-torch", lambda: _verify(args), as_json=args.json, more_json=_unchecked)

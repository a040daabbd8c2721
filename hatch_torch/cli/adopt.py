"""`init` and `remove`."""

from __future__ import annotations

import sys
from argparse import Namespace

from hatch_torch.adopt import commands
from hatch_torch.adopt.changes import Changes
from hatch_torch.project.layout import Layout
from hatch_torch.project.locate import require_project


def _show(changes: Changes, *, dry_run: bool, done: str) -> None:
    print(changes.diff() if dry_run else done, flush=True)
    for note in dict.fromkeys(changes.notes):
        print(note, file=sys.stderr if dry_run else sys.stdout)


def _wanted_layout(args: Namespace) -> Layout | None:
    if args.shared_lock:
        return Layout.SHARED_LOCK
    return Layout.SELECTOR if args.selector else None


def init(args: Namespace) -> int:
    project = require_project().workspace
    changes, layout = commands.plan_init(
        project, _wanted_layout(args), offline=args.offline, plain=args.plain, convert=args.convert
    )
    names = ", ".join(changes.pending())
    if not names:
        _show(
            changes, dry_run=False, done=f"Nothing to change: this project has the {layout} layout."
        )
        return 0
    if layout is not project.layout:
        changes.notes += changes.outlook
    if not args.dry_run:
        changes.keep_a_way_back(first_time=project.layout is None)
        changes.apply()
        if layout.has_hook:
            changes.notes.append("Next: `uv sync`, then `uv run verify-torch`.")
        elif layout is Layout.IN_PLACE:
            changes.notes.append("Next: `hatch-torch sync`, then `verify-torch`.")
    _show(changes, dry_run=args.dry_run, done=f"Wrote the {layout} layout to {names}.")
    return 0


def remove(args: Namespace) -> int:
    project = require_project().workspace
    changes = commands.plan_remove(project)
    if not changes.pending():
        if not args.dry_run:
            commands.delete_generated_files(project.root)
        print("Nothing to remove: this project does not use hatch-torch.")
        return 0
    if not args.dry_run:
        changes.apply(removing=True)
        commands.delete_generated_files(project.root)
    _show(
        changes, dry_run=args.dry_run, done="Removed hatch-torch. Run `uv lock` if you have a lock."
    )
    return 0

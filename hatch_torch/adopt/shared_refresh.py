"""Bringing a shared lock's format 2 in line with the project, before a sync."""

from __future__ import annotations

from collections.abc import Sequence

from hatch_torch.adopt import shared_forwarding
from hatch_torch.adopt.changes import Changes
from hatch_torch.base import processes
from hatch_torch.deliver.forward_guards import builds_with_another_source, unplanned
from hatch_torch.deliver.team_plan import has_other_backends
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.project import forwarders
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.resolve.graph.by_uv import SECONDS


def refresh(project: Project, uv: str, command: UvCommand) -> list[str]:
    """Plan again if anything has changed. Returns what a person must be told."""
    if project.settings(offline=command.invocation.offline).offline:
        return []
    options = command.lock_options
    lock = [uv, "lock", f"--project={project.root}", *options]
    notes: list[str] = []
    is_due = command.upgrades or _was_edited(project)
    if is_due or processes.capture([*lock, "--check"], seconds=SECONDS).returncode:
        notes = _plan_again(project, options)
        if processes.capture(lock, seconds=SECONDS).returncode:
            return notes  # the sync shows uv's error
        project = Project(project.root)
    # Only the lock itself shows what other platforms need.
    if unplanned(project, Lock(project.lock_path)):
        notes = _plan_again(project, ())
    return notes


def _was_edited(project: Project) -> bool:
    """In ways that leave uv.lock valid."""
    if "torch" not in forwarders.versions_in(project.root):  # the folder was not committed, say
        return True
    return has_other_backends(project) or builds_with_another_source(project)


def _plan_again(project: Project, lock_options: Sequence[str]) -> list[str]:
    changes = Changes(project.root)
    shared_forwarding.add(changes, project, project.settings(), lock_options)
    names = ", ".join(changes.pending())
    if not names:
        return changes.notes if lock_options else []
    changes.keep_a_way_back(first_time=False)
    changes.apply()
    return [*changes.notes, f"Rewrote {names}. Commit that with uv.lock."]

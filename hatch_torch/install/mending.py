"""`verify-torch --fix`: repair and check again, until nothing is left that has not been tried."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import find_torch
from hatch_torch.environment.repair_note import RepairNote, read_note, write_note
from hatch_torch.install.repair import Repair, plan_repair
from hatch_torch.verifier import futile
from hatch_torch.verifier.checklist import Examination
from hatch_torch.verifier.findings import Finding, Mend

# One fault can hide the next: torch's import, then its build, then what is built on it.
_MOST_ROUNDS = 4


class Outcome(NamedTuple):
    """The state of an environment after `mend` has done what it can."""

    examination: Examination  # the latest
    status: int | None = None  # of the last installer, if any was run
    in_vain: tuple[Finding, ...] = ()  # what a repair was meant to mend, and did not


def mend(
    environment: Environment,
    examine: Callable[[Environment], Examination],
    agrees: Callable[[Examination, Repair], bool],
    *,
    offline: bool = False,
) -> Outcome:
    """Check and repair an environment in rounds, asking `agrees` before each repair.

    Stop when nothing is left to try, when an installer fails, or after a few rounds.
    """
    _refuse_if_temporary(environment)
    outcome = Outcome(examine(environment))
    tried: set[tuple[str, Mend | None]] = set()
    for _ in range(_MOST_ROUNDS):
        before = outcome.examination
        pending = [f for f in before.findings if f.mend and f not in outcome.in_vain]
        if not pending:
            break
        needed = Mend.of_all(finding.mend for finding in pending if finding.mend)
        repair = plan_repair(before.facts, needed, offline=offline)
        if not agrees(before, repair):
            break
        status = repair.run()
        environment = environment.read_again()
        if status:  # it may have done half of its work
            return Outcome(examine(environment), status)

        # Another torch comes alone, since what fits it is known only afterwards.
        done = [f for f in pending if f.mend and f.mend.other_torch] or pending
        tried.update((finding.id, finding.mend) for finding in done)
        _note_the_repair(before, environment)
        after = examine(environment)
        in_vain = tuple(f for f in after.findings if (f.id, f.mend) in tried)
        outcome = Outcome(after, status, in_vain)
        _note_what_did_not_help(outcome)
    return outcome


def _refuse_if_temporary(environment: Environment) -> None:
    if environment.is_temporary:
        raise HatchTorchError(
            f"{environment.prefix} is a temporary environment, so a repair there would be lost.\n"
            f"Name the one that you work in, as in `--python {environment.extends or '.venv'}`."
        )


def _note_the_repair(before: Examination, environment: Environment) -> None:
    """Record the repair, so that later checks do not blame our change of torch on someone else."""
    facts, torch = before.facts, find_torch(environment)
    is_ours = torch and (facts.was_repaired or torch != facts.torch)
    write_note(environment, RepairNote(torch.version if torch and is_ours else None, facts.machine))


def _note_what_did_not_help(outcome: Outcome) -> None:
    """Record the repairs that failed to help, so that they are not suggested again."""
    facts = outcome.examination.facts
    facts.futile = tuple(futile.digest(finding, facts) for finding in outcome.in_vain)
    if facts.futile and (note := read_note(facts.environment)):
        write_note(facts.environment, note._replace(futile=facts.futile))

"""The checks that need no import of torch, and the variables that its build needs."""

from __future__ import annotations

from hatch_torch.base.errors import Refusal
from hatch_torch.catalog.builds import builds_for, describe
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.model.machine import Machine
from hatch_torch.probe.system import System
from hatch_torch.selection.choose import choose
from hatch_torch.selection.request import Request
from hatch_torch.verifier import build
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Finding


def facts_of(environment: Environment) -> Facts:
    return Facts(environment, System(), static=True)


def check(facts: Facts) -> list[Finding]:
    return build.check(facts)


def misfit(findings: list[Finding]) -> Finding | None:
    """The first finding that only another build of torch would mend."""
    return next((f for f in findings if f.failed and f.id in ("build", "kernels")), None)


def variables_for(torch: Torch | None, machine: Machine) -> dict[str, str]:
    if torch is None or torch.device != "rocm":
        return {}
    known = describe(torch.release, torch.backend, builds_for(machine.platform, machine.python))
    if known is None or torch.vendor:
        return {}
    # It is installed here, so the wheel's own limits are met.
    installed = known.published()._replace(pythons=(machine.python,), floor=())
    try:
        return choose(machine, Request(), [installed]).env
    except Refusal:
        return {}

"""What a replaced torch leaves behind: packages that share files with their successors."""

from __future__ import annotations

from hatch_torch.catalog.stack import TRITONS
from hatch_torch.environment.environment import Environment
from hatch_torch.install.direct import DirectPlanner
from hatch_torch.install.installers import InstallPlan
from hatch_torch.probe.system import System
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.faults import FILES
from hatch_torch.verifier.findings import Mend


def plan_for_leftovers(environment: Environment, *, offline: bool) -> InstallPlan:
    facts = Facts(environment, System(), static=True)
    faults = [fault for fault in facts.inventory.faults if fault.check == FILES]
    tritons = [package for name, package in environment.packages.items() if TRITONS.fullmatch(name)]
    if len(tritons) > 1:
        faults.append(facts.inventory.twins(tritons, "", overwritten=tritons))
    mends = [fault.mend for fault in faults if fault.mend]
    if not mends or not facts.torch:
        return InstallPlan()
    return DirectPlanner(facts, offline=offline).plan(Mend.of_all(mends))

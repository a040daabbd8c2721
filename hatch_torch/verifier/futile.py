"""Not recommending a repair that has been tried and did not help."""

from __future__ import annotations

import hashlib

from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding

_INSTEAD = Advice(
    "A repair was tried, and did not help. Make the environment anew, with the installer's cache "
    "emptied. If that does not help either, report it with `verify-torch --json`."
)


def digest(finding: Finding, facts: Facts) -> str:
    """Of one repair in one state of the environment, so that any later install makes it void."""
    installed = sorted(map(str, facts.environment.packages.values()))
    state = repr((finding.id, finding.mend, installed, facts.machine))
    return hashlib.sha256(state.encode()).hexdigest()[:16]


def reworded(finding: Finding, facts: Facts) -> Finding:
    if finding.mend and facts.futile and digest(finding, facts) in facts.futile:
        return finding._replace(advice=_INSTEAD)
    return finding

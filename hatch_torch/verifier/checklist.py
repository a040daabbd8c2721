"""The checklist, in order, and its verdict."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hatch_torch.errors import HatchTorchError, suggest
from hatch_torch.results import Check, Report
from hatch_torch.verifier.trial import Progress, Trial

if TYPE_CHECKING:
    from hatch_torch.probe.system import System
    from hatch_torch.verifier.facts import Facts

REQUIREMENTS = ("gpu", "cuda", "rocm", "xpu", "mps")
_SECRETS = (
    (r"(?<=://)[^/\s]*@", "****@"),
    (r"(https?://[^\s?]*)\?\S+", r"\1?****"),
    (r"\b(GPU|MIG)-[0-9a-fA-F]{4}[0-9a-fA-F-]*", r"\1-****"),
)


def run(
    *,
    require: str | None = None,
    static: bool = False,
    cpp: bool = False,
    progress: Progress = lambda _: None,
    system: System | None = None,
) -> Report:
    if require not in (None, *REQUIREMENTS):
        raise HatchTorchError(f"Cannot require {require!r}. {suggest(str(require), REQUIREMENTS)}")
    trial = Trial(static=static)
    try:
        # Imported only now, while the child is busy with torch.
        from hatch_torch.verifier import build, host, runtime
        from hatch_torch.verifier.facts import Facts

        facts = Facts(static=static, system=system)
        _ = facts.ideal
        facts.steps = trial.steps(progress)
    finally:
        trial.stop()
    checks = [*host.checks(facts), *build.checks(facts)]
    explained = any(check.status == "fail" for check in checks)
    checks += runtime.checks(facts, explained=explained)
    if require:
        checks.append(_required(facts, require, checks))
    if cpp:
        from hatch_torch.verifier.cpp import check_cpp

        checks.append(check_cpp(facts, progress))
    checks = [
        c._replace(detail=_scrubbed(c.detail), fix=c.fix and _scrubbed(c.fix)) for c in checks
    ]
    return Report(_verdict(facts, checks), tuple(checks))


def _scrubbed(text: str) -> str:
    """A report is made to be pasted in public."""
    for pattern, replacement in _SECRETS:
        text = re.sub(pattern, replacement, text)
    return text


def _required(facts: Facts, kind: str, checks: list[Check]) -> Check:
    device = facts.torch.device if facts.torch else "cpu"
    wanted = "A GPU" if kind == "gpu" else f"A {kind} device"
    fits = device != "cpu" and kind in ("gpu", device)
    if fits and (facts.static or facts.working):
        how = "the build is for one" if facts.static else "one works"
        return Check("require", "pass", f"{wanted} is required, and {how}.")
    step = next((check.fix for check in checks if check.status == "fail"), None)
    if facts.static or facts.asked_for_cpu:
        step = step or "Name the GPU's backend in HATCH_TORCH_BACKEND, and install again."
    why = "none works here" if fits or not facts.static else f"the build is for {device}"
    step = step or "Run this on a machine that has one, or ask the scheduler for one."
    return Check("require", "fail", f"{wanted} is required, and {why}.", step)


def _verdict(facts: Facts, checks: list[Check]) -> str:
    for check in checks:
        if check.status == "fail":
            return f"FAILED: {check.detail.splitlines()[0].rstrip(':')}"
    version = facts.torch.version if facts.torch else ""
    if facts.static:
        return f"OK: torch {version} fits the machine. Nothing was run on a device."
    names = dict.fromkeys(facts.devices[device] for device in facts.working)
    return f"OK: torch {version} works on {', '.join(names) or 'the CPU'}."

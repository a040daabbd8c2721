"""The checklist, in order, and its verdict."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError, suggest
from hatch_torch.environment.environment import Environment
from hatch_torch.model.results import Report
from hatch_torch.probe.system import System
from hatch_torch.verifier import build, host, runtime
from hatch_torch.verifier.cpp import check_cpp
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding
from hatch_torch.verifier.trial import Progress, Trial

REQUIREMENTS = ("gpu", "cuda", "rocm", "xpu", "mps")


class Examination(NamedTuple):
    facts: Facts
    findings: list[Finding]

    @property
    def report(self) -> Report:
        checks = tuple(finding.as_check() for finding in self.findings)
        for check in checks:
            if check.status == "fail":
                return Report(f"FAILED: {check.detail.splitlines()[0].rstrip(':')}", checks)
        return Report(_success(self.facts), checks)


def examine(
    environment: Environment,
    *,
    require: str | None = None,
    static: bool = False,
    cpp: bool = False,
    progress: Progress = lambda _: None,
    system: System | None = None,
) -> Examination:
    if require not in (None, *REQUIREMENTS):
        raise HatchTorchError(f"Cannot require {require!r}. {suggest(str(require), REQUIREMENTS)}")
    trial = Trial(environment, static=static)
    try:
        facts = Facts(environment, system or System(), static=static)
        facts.steps = trial.steps(progress)
    finally:
        trial.stop()
    findings = [*host.check(facts), *build.check(facts)]
    findings += runtime.check(facts, explained=any(finding.failed for finding in findings))
    if require:
        findings.append(_required(facts, require, findings))
    if cpp:
        findings.append(check_cpp(facts, progress))
    return Examination(facts, findings)


def _required(facts: Facts, kind: str, earlier: list[Finding]) -> Finding:
    device = facts.torch.device if facts.torch else "cpu"
    wanted = "A GPU" if kind == "gpu" else f"A {kind} device"
    build_fits = device != "cpu" and kind in ("gpu", device)
    if build_fits and (facts.static or facts.working):
        how = "the build is for one" if facts.static else "one works"
        return Finding("require", "pass", f"{wanted} is required, and {how}.")

    advice = next((finding.advice for finding in earlier if finding.failed), None)
    if not advice and (facts.static or facts.asked_for_cpu):
        advice = Advice("Name the GPU's backend in HATCH_TORCH_BACKEND, and install again.")
    advice = advice or Advice("Run this on a machine that has one, or ask the scheduler for one.")
    why = f"the build is for {device}" if facts.static else "none works here"
    return Finding("require", "fail", f"{wanted} is required, and {why}.", advice)


def _success(facts: Facts) -> str:
    version = facts.torch.version if facts.torch else ""
    if facts.static:
        return f"OK: torch {version} fits the machine. Nothing was run on a device."
    names = dict.fromkeys(facts.devices[device] for device in facts.working)
    return f"OK: torch {version} works on {', '.join(names) or 'the CPU'}."

"""Run every check in order, and reach a verdict."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError, suggest
from hatch_torch.environment.environment import Environment
from hatch_torch.model.results import Report
from hatch_torch.probe.system import System
from hatch_torch.verifier import build, devices, futile, host, runtime
from hatch_torch.verifier.cpp import check_cpp
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding
from hatch_torch.verifier.loading import try_loading
from hatch_torch.verifier.native import find_native_packages
from hatch_torch.verifier.trial import try_compiling, try_torch
from hatch_torch.verifier.worker import Progress, Worker

REQUIREMENTS = ("gpu", "cuda", "rocm", "xpu", "mps")


class Examination(NamedTuple):
    """The findings of one run of the checks, and the facts that they were based on."""

    facts: Facts
    findings: list[Finding]

    @property
    def report(self) -> Report:
        """Return the report for the user. The first failure, if any, is its verdict."""
        findings = (futile.reworded(finding, self.facts) for finding in self.findings)
        checks = tuple(finding.as_check() for finding in findings)
        for check in checks:
            if check.status == "fail":
                return Report(f"FAILED: {check.detail.splitlines()[0].rstrip(':')}", checks)
        verdict = _success(self.facts)
        if self.facts.environment.is_temporary:
            verdict += " But that is in a temporary environment, not in yours."
        return Report(verdict, checks)


def examine(
    environment: Environment,
    *,
    require: str | None = None,
    static: bool = False,
    cpp: bool = False,
    compiling: bool = False,
    progress: Progress = lambda _: None,
    system: System | None = None,
) -> Examination:
    """Run the checks on an environment.

    `require` names a kind of device that must work. With `static`, nothing is run on a device.
    `cpp` and `compiling` add checks of a C++ program and of torch.compile.
    """
    if require not in (None, *REQUIREMENTS):
        raise HatchTorchError(f"Cannot require {require!r}. {suggest(str(require), REQUIREMENTS)}")
    with Worker(environment, progress) as worker:
        # The files are read while the worker imports torch.
        facts = Facts(environment, system or System(), static=static)
        faults, native = facts.inventory.findings(), find_native_packages(environment)
        facts.trial = try_torch(worker, static=static)
        if facts.torch and not facts.trial.torch.error:
            facts.loading = try_loading(worker, environment, facts.torch, facts.trial, native)
        if compiling:
            try_compiling(worker, facts.trial)

    findings = [_environment(facts), *host.check(facts), *build.check(facts)]
    findings += list(runtime.check(facts, earlier=findings))
    if compiling:
        findings.append(_compiling(facts, findings))
    findings += [_unless_told(fault, findings) for fault in faults]
    if require:
        findings.append(_required(facts, require, findings))
    if cpp:
        findings.append(check_cpp(facts, progress))
    return Examination(facts, findings)


def _environment(facts: Facts) -> Finding:
    environment = facts.environment
    detail = f"{environment.prefix} (Python {environment.python}), {environment.found_as.value}."
    if environment.is_temporary:
        advice = Advice("Name the environment that you work in with --python.")
        return Finding("environment", "warn", f"{detail} It is a temporary one.", advice)
    if active := facts.other_active_environment:
        detail += f" {active} is active, and --python checks that one."
    return Finding("environment", "pass", detail)


def _compiling(facts: Facts, earlier: list[Finding]) -> Finding:
    """Check torch.compile.

    If it fails and triton needs a repair, advise that repair, since the error follows from it.
    """
    finding = devices.check_compiling(facts)
    triton = next((f for f in earlier if f.id == "triton" and f.mend), None)
    return finding._replace(advice=triton.advice) if finding.failed and triton else finding


def _unless_told(fault: Finding, others: list[Finding]) -> Finding:
    """Return `fault`, or a pointer to another failed check that gives the same advice."""
    for other in others:
        if other.failed and other.advice == fault.advice:
            return Finding(fault.id, "skip", f"See `{other.id}`.")
    return fault


def _required(facts: Facts, kind: str, earlier: list[Finding]) -> Finding:
    """Check that there is a device of the kind that `--require` names."""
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
    names = dict.fromkeys(facts.trial.devices[place].name for place in facts.working)
    return f"OK: torch {version} works on {', '.join(names) or 'the CPU'}."

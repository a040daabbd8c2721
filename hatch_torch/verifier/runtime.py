"""Report on running torch: the import, NumPy, the packages built on torch, and the devices."""

from __future__ import annotations

from collections.abc import Iterator

from hatch_torch.verifier import companions, devices, shadows, tritons
from hatch_torch.verifier.diagnosis import diagnose
from hatch_torch.verifier.extensions import Extensions
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Finding


def check(facts: Facts, *, earlier: list[Finding]) -> Iterator[Finding]:
    """Yield the findings from running torch. `earlier` has those about the host and the build."""
    yield _import(facts)
    if shadowed := shadows.check_libraries(facts):
        yield shadowed
    torch = facts.torch
    if not torch or facts.trial.torch.error:
        yield Finding("companions", "skip", "torch must import first.")
        yield Finding("compute", "skip", "torch must import first.")
        return
    if "numpy" in facts.trial.imports:
        yield _numpy(facts)
    failures = [finding for finding in earlier if finding.failed]
    torch_is_wrong = any(failure.mend and failure.mend.other_torch for failure in failures)
    extensions = Extensions(facts, torch, torch_is_wrong=torch_is_wrong)
    beside = [*companions.check(facts, torch, extensions), tritons.check(facts, torch)]
    yield from list(filter(None, beside)) or [Finding("companions", "skip", "None is installed.")]
    yield from devices.check(facts, torch, explained=bool(failures))
    yield from extensions.findings()


def _import(facts: Facts) -> Finding:
    if shadow := shadows.modules(facts):
        return shadow
    if not facts.torch:
        return Finding("import", "skip", "There is no torch to import.")
    if facts.trial.torch.error:
        return diagnose(facts, "import", facts.trial.torch, "`import torch` fails")
    return Finding("import", "pass", f"torch imports from {facts.torch.folder}.")


def _numpy(facts: Facts) -> Finding:
    step = facts.trial.imports["numpy"]
    if not step.error:
        return Finding("numpy", "pass", f"torch exchanges arrays with NumPy {step.value}.")
    # torch warns of the cause while it is imported.
    with_import = step._replace(log=f"{facts.trial.torch.log}\n{step.log}")
    return diagnose(facts, "numpy", with_import, "torch cannot exchange arrays with NumPy")

"""What the child found: the import, NumPy, the companions, and real work on each device."""

from __future__ import annotations

from collections.abc import Iterator

from hatch_torch.environment.installed_torch import Torch
from hatch_torch.verifier import companions, shadows
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding
from hatch_torch.verifier.known import diagnose


def check(facts: Facts, *, explained: bool) -> Iterator[Finding]:
    """`explained` says that an earlier check has found why no GPU can be reached."""
    yield _import(facts)
    if twins := shadows.libraries(facts):
        found = "; ".join(f"{folder} has {_few(names)}" for folder, names in twins.items())
        detail = f"LD_LIBRARY_PATH may shadow torch's own libraries: {found}."
        advice = Advice(f"Take {', '.join(twins)} out of LD_LIBRARY_PATH.")
        yield Finding("libraries", "warn", detail, advice)
    if not facts.torch or facts.steps["torch"].error:
        yield Finding("companions", "skip", "torch must import first.")
        yield Finding("compute", "skip", "torch must import first.")
        return
    if "numpy" in facts.steps:
        yield _numpy(facts)
    yield from companions.check(facts, facts.torch)
    if facts.static:
        yield Finding("compute", "skip", "Nothing is run on a device with --static.")
        return
    for device, title in {"cpu": "the CPU", **facts.devices}.items():
        yield _compute(facts, device, title)
    if unreached := _unreached(facts, facts.torch, explained=explained):
        yield unreached


def _few(names: list[str]) -> str:
    first = ", ".join(names[:3])
    return first if len(names) <= 3 else f"{first} and {len(names) - 3} more"


def _import(facts: Facts) -> Finding:
    if shadow := shadows.modules(facts):
        return shadow
    if not facts.torch:
        return Finding("import", "skip", "There is no torch to import.")
    if facts.steps["torch"].error:
        return diagnose(facts, "import", facts.steps["torch"], "`import torch` fails")
    return Finding("import", "pass", f"torch imports from {facts.torch.folder}.")


def _numpy(facts: Facts) -> Finding:
    step = facts.steps["numpy"]
    if not step.error:
        return Finding("numpy", "pass", f"torch exchanges arrays with NumPy {step.value}.")
    # torch warns of the cause while it is imported.
    with_import = step._replace(log=f"{facts.steps['torch'].log}\n{step.log}")
    return diagnose(facts, "numpy", with_import, "torch cannot exchange arrays with NumPy")


def _compute(facts: Facts, device: str, title: str) -> Finding:
    name, step = f"compute:{device}", facts.steps.get(device)
    if step is None:
        return Finding(name, "skip", "An earlier step hung.")
    if not step.error:
        detail = f"A matrix product, a convolution and a backward pass are right on {title}."
        return Finding(name, "pass", detail)
    finding = diagnose(facts, name, step, f"Work on {title} fails")
    no_gpu_is_expected_to_work = facts.asked_for_cpu or (facts.unsupported and not facts.targets)
    if device != "cpu" and no_gpu_is_expected_to_work:
        return finding._replace(status="warn")
    return finding


def _unreached(facts: Facts, torch: Torch, *, explained: bool) -> Finding | None:
    """The finding when torch lists none of the GPUs that it was built for."""
    target, listing = facts.target, facts.steps.get("devices")
    if not listing or facts.devices or not target or target.device != torch.device:
        return None
    name, subject = f"compute:{torch.device}", f"torch cannot reach {target}"
    if explained:
        return Finding(name, "skip", f"{subject}, for the reason above.")
    listing = listing._replace(error=listing.error or "torch lists no device.")
    return diagnose(facts, name, listing, subject)

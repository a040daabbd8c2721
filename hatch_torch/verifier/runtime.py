"""What the child found: the import, the companions, and real work on each device."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hatch_torch import catalog
from hatch_torch.backends import PATTERN, device_of, from_local
from hatch_torch.probe.hidden import in_container
from hatch_torch.results import Check
from hatch_torch.verifier import FIX, shadows
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.installed import TRITONS, Torch
from hatch_torch.verifier.trial import Step
from hatch_torch.versions import allows

_TOGETHER = f"Run `{FIX}`, which installs the whole stack from one index."
_UNKNOWN = "Search PyTorch's issues for this error, and report it with `verify-torch --json`."


def diagnose(facts: Facts, name: str, step: Step, subject: str) -> Check:
    from hatch_torch.verifier.known import recognise

    circumstances = {
        name: True,
        facts.torch.device if facts.torch else "": True,
        "wsl": facts.machine.wsl,
        "container": in_container(facts.system),
        "shadowed": bool(shadows.libraries(facts)),
    }
    holding = [circumstance for circumstance, holds in circumstances.items() if holds]
    whole = f"{step.log}\n{step.error}".strip()
    # A warning on the way counts only when the error itself says nothing.
    if found := recognise(step.error or "", holding) or recognise(whole, holding):
        failure, line = found
        return Check(name, "fail", f"{subject}. {failure.cause}\n{line}", failure.fix)
    return Check(name, "fail", f"{subject}, with an unknown error:\n{whole}", _UNKNOWN)


def checks(facts: Facts, *, explained: bool) -> Iterator[Check]:
    """`explained` says that an earlier check has found why no GPU can be reached."""
    torch, step = facts.torch, facts.steps["torch"]
    shadow = shadows.modules(facts)
    if shadow or not torch:
        yield shadow or Check("import", "skip", "There is no torch to import.")
    elif step.error:
        yield diagnose(facts, "import", step, "`import torch` fails")
    else:
        yield Check("import", "pass", f"torch imports from {torch.folder}.")
    if twins := shadows.libraries(facts):
        found = "; ".join(f"{folder} has {_few(names)}" for folder, names in twins.items())
        detail = f"LD_LIBRARY_PATH may shadow torch's own libraries: {found}."
        yield Check("libraries", "warn", detail, f"Take {', '.join(twins)} out of LD_LIBRARY_PATH.")
    if not torch or step.error:
        yield Check("companions", "skip", "torch must import first.")
        yield Check("compute", "skip", "torch must import first.")
        return
    if (numpy := facts.steps.get("numpy")) and numpy.error:
        with_import = numpy._replace(log=f"{step.log}\n{numpy.log}")
        yield diagnose(facts, "numpy", with_import, "torch cannot exchange arrays with NumPy")
    elif numpy:
        yield Check("numpy", "pass", f"torch exchanges arrays with NumPy {numpy.value}.")
    names = [name for name in (*catalog.COMPANIONS, "triton") if name in facts.steps]
    names += ["triton"] * (len(_tritons(facts)) > 0 and "triton" not in names)
    yield from (_companion(facts, torch, name) for name in names)
    if not names:
        yield Check("companions", "skip", "None is installed.")
    yield from _compute(facts, torch, explained=explained)


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _tritons(facts: Facts) -> list[str]:
    return sorted(filter(TRITONS.fullmatch, facts.packages))


def _triton_mismatch(facts: Facts, torch: Torch) -> str | None:
    tritons = _tritons(facts)
    if len(tritons) > 1:
        return f"{' and '.join(tritons)} are both installed, and write over each other's files."
    if torch.vendor or not tritons:
        return None
    from importlib.metadata import PathDistribution
    from pathlib import Path

    from packaging.requirements import Requirement

    have, version = tritons[0], facts.packages[tritons[0]].version
    lines = PathDistribution(Path(facts.packages["torch"].info)).requires or []
    for need in (Requirement(line) for line in lines if "triton" in line):
        applies = TRITONS.fullmatch(need.name) and (not need.marker or need.marker.evaluate())
        if applies and (need.name != have or not need.specifier.contains(version, True)):
            return f"torch {torch.version} needs {need.name}{need.specifier}, not {have} {version}."
    return None


def _mismatch(torch: Torch, name: str, version: str) -> str | None:
    public, _, local = version.partition("+")
    if torch.vendor or not version:
        return None
    # Past the catalog, a companion's own pin and its import are the only evidence.
    spec = catalog.companion_spec(name, torch.number)
    if spec != "<0" and not allows(spec, public):
        return f"torch {torch.version} needs {name}{spec}, not {version}."
    backend = from_local(local)
    if re.fullmatch(PATTERN, backend) and not (name == "torchcodec" and backend == "cpu"):
        # Companions share a build within one CUDA major.
        same = (
            backend[:4] == torch.backend[:4]
            if device_of(backend) == "cuda"
            else (device_of(backend) == torch.device)
        )
        if not same:
            return f"{name} {version} is for {backend}, and torch is for {torch.backend}."
    return None


def _companion(facts: Facts, torch: Torch, name: str) -> Check:
    step = facts.steps.get(name, Step(error=f"No module named {name!r}"))
    version = step.value or (facts.packages[name].version if name in facts.packages else "")
    why = _triton_mismatch(facts, torch) if name == "triton" else _mismatch(torch, name, version)
    if why:
        error = f"\n{step.error.splitlines()[-1]}" if step.error else ""
        return Check(name, "fail", why + error, _TOGETHER)
    if step.error:
        return diagnose(facts, name, step, f"{name} {version} fails".replace("  ", " "))
    return Check(name, "pass", f"{name} {version} matches torch and imports.")


def _compute(facts: Facts, torch: Torch, *, explained: bool) -> Iterator[Check]:
    if facts.static:
        yield Check("compute", "skip", "Nothing is run on a device with --static.")
        return
    for device, title in {"cpu": "the CPU", **facts.devices}.items():
        name, step = f"compute:{device}", facts.steps.get(device)
        if step is None:
            yield Check(name, "skip", "An earlier step hung.")
        elif step.error:
            check = diagnose(facts, name, step, f"Work on {title} fails")
            idle = (
                device != "cpu"
                and (facts.asked_for_cpu or not facts.targets)
                and bool(facts.unsupported or facts.asked_for_cpu)
            )
            yield check._replace(status="warn") if idle else check
        else:
            detail = f"A matrix product, a convolution and a backward pass are right on {title}."
            yield Check(name, "pass", detail)
    target, listing = facts.target, facts.steps.get("devices")
    if listing and not facts.devices and target and target.device == torch.device:
        listing = listing._replace(error=listing.error or "torch lists no device.")
        check = diagnose(facts, f"compute:{torch.device}", listing, f"torch cannot reach {target}")
        skipped = Check(check.id, "skip", f"torch cannot reach {target}, for the reason above.")
        yield skipped if explained else check

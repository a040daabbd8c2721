"""Whether torch's companions and triton match it, and import."""

from __future__ import annotations

import re

from hatch_torch.catalog.stack import COMPANIONS, NO_RELEASE, TRITON, TRITONS, companion_spec
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.model.backends import PATTERN, device_of, from_local, toolkit
from hatch_torch.model.versions import allows
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import FIX, Finding, reinstall
from hatch_torch.verifier.known import diagnose
from hatch_torch.verifier.trial import Step

_TOGETHER = reinstall(f"Run `{FIX}`, which installs the whole stack from one index.")


def check(facts: Facts, torch: Torch) -> list[Finding]:
    names = [name for name in COMPANIONS if name in facts.steps]
    if TRITON in facts.steps or _tritons(facts):
        names.append(TRITON)
    findings = [_companion(facts, torch, name) for name in names]
    return findings or [Finding("companions", "skip", "None is installed.")]


def _companion(facts: Facts, torch: Torch, name: str) -> Finding:
    step = facts.steps.get(name, Step(error=f"No module named {name!r}"))
    package = facts.environment.packages.get(name)
    version = step.value or (package.version if package else "")
    why = _triton_mismatch(facts, torch) if name == TRITON else _mismatch(torch, name, version)
    if why:
        last_line = step.error.splitlines()[-1:] if step.error else []
        return Finding(name, "fail", "\n".join([why, *last_line]), _TOGETHER)
    title = f"{name} {version}".strip()
    if step.error:
        return diagnose(facts, name, step, f"{title} fails")
    return Finding(name, "pass", f"{title} matches torch and imports.")


def _tritons(facts: Facts) -> list[str]:
    return sorted(filter(TRITONS.fullmatch, facts.environment.packages))


def _triton_mismatch(facts: Facts, torch: Torch) -> str | None:
    tritons, environment = _tritons(facts), facts.environment
    if len(tritons) > 1:
        return f"{' and '.join(tritons)} are both installed, and write over each other's files."
    if torch.vendor or not tritons:
        return None
    have = environment.packages[tritons[0]]
    for need in environment.packages["torch"].requirements:
        if not TRITONS.fullmatch(need.name) or not environment.applies(need):
            continue
        if need.name != have.name or not allows(str(need.specifier), have.version):
            wanted = f"{need.name}{need.specifier}"
            return f"torch {torch.version} needs {wanted}, not {have.name} {have.version}."
    return None


def _mismatch(torch: Torch, name: str, version: str) -> str | None:
    public, _, local = version.partition("+")
    if torch.vendor or not version:
        return None
    # Past the catalog, a companion's own pin and its import are the only evidence.
    spec = companion_spec(name, torch.release)
    if spec != NO_RELEASE and not allows(spec, public):
        return f"torch {torch.version} needs {name}{spec}, not {version}."
    backend = from_local(local)
    if not re.fullmatch(PATTERN, backend) or _shares_builds(backend, torch.backend):
        return None
    if backend == "cpu" and COMPANIONS[name].cpu_build_will_do:
        return None
    return f"{name} {version} is for {backend}, and torch is for {torch.backend}."


def _shares_builds(one: str, other: str) -> bool:
    """A companion works across one CUDA major, and across all of ROCm."""
    if device_of(one) != device_of(other):
        return False
    return device_of(one) != "cuda" or toolkit(one)[0] == toolkit(other)[0]

"""The installed build: is it what this machine should have, and what was recorded?"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from hatch_torch import catalog, selection
from hatch_torch.catalog import Build, rules
from hatch_torch.errors import Refusal
from hatch_torch.fit import Request
from hatch_torch.machine import inventory
from hatch_torch.results import Check, Choice
from hatch_torch.verifier import FIX
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.installed import Torch
from hatch_torch.verifier.trial import Step
from hatch_torch.versions import allows

KINDS = {"cpu": "CPU", "cuda": "CUDA", "rocm": "ROCm", "xpu": "XPU", "mps": "MPS"}
_ELSEWHERE = (
    "That is a tool's private environment. Install hatch-torch into the one to check, and run it "
    "there: in a project, `uv run verify-torch`."
)


def _is_a_tool() -> bool:
    receipts = ("uv-receipt.toml", "pipx_metadata.json")
    return any(os.path.exists(os.path.join(sys.prefix, name)) for name in receipts)


def repair(facts: Facts) -> str:
    ideal = facts.ideal
    return f"Run `{FIX}` to install {ideal.label}." if isinstance(ideal, Choice) else str(ideal)


def checks(facts: Facts) -> Iterator[Check]:
    torch = facts.torch
    if torch is None:
        step = _ELSEWHERE if _is_a_tool() and not facts.record else repair(facts)
        yield Check("build", "fail", f"torch is not installed in {sys.prefix}.", step)
        return
    build = _as_build(facts, torch)
    found = [_kind(facts, torch), _kernels(facts, torch, build)]
    yield from found
    yield _record(facts, torch, wrong=any(check.status == "fail" for check in found))
    yield _variables(facts, torch, build)


def _as_build(facts: Facts, torch: Torch) -> Build | None:
    """The catalog's row, with the architectures that the binary itself reports."""
    machine = facts.machine
    known = catalog.builds_for(machine.platform, machine.python)
    known += tuple(catalog.old_builds()) * (torch.number < (2,))
    build = None if torch.vendor else catalog.describe(torch.number, torch.backend, known)
    flags = (facts.steps.get("torch", Step()).value or {}).get("code", [])
    sass, ptx = (
        tuple(number for flag in flags if (number := flag.removeprefix(prefix)).isdigit())
        for prefix in ("sm_", "compute_")
    )
    # A vendor's list may hold only sm_90a, and a ROCm SDK's only the host's part.
    sass += tuple(flag[3:-1] for flag in flags if flag[:3] == "sm_" and flag[-1] in "af")
    gfx = tuple(flag.partition(":")[0] for flag in flags if flag.startswith("gfx"))
    if sass or ptx or gfx:
        build = build or Build(torch.number, torch.backend, machine.platform, ())
        build = build._replace(code=sass or gfx, ptx=ptx)
    return build and build._replace(pythons=(machine.python,), floor=(), exists="yes")


def _kind(facts: Facts, torch: Torch) -> Check:
    target, request, ideal = facts.target, facts.request, facts.ideal
    what = f"torch {torch.version} is a {'vendor ' * torch.vendor}{KINDS[torch.device]} build"
    own = " It brings its own CUDA, so nvcc and CUDA_HOME do not matter."
    own *= torch.device == "cuda" and not torch.vendor
    if facts.asked_for_cpu:
        return Check("build", "pass", f"{what}, and the CPU was asked for.")
    if request.backend not in ("auto", torch.backend) and not torch.vendor:
        detail = f"{what} ({torch.backend}), but {request.backend} was asked for."
        return Check("build", "fail", detail, repair(facts))
    if target and target.device != torch.device:
        detail = f"{what}, which cannot use {target}."
        if isinstance(ideal, Choice) and ideal.device == "cpu":
            return Check("build", "warn", f"{detail} No build that the project allows can.")
        return Check("build", "fail", detail, repair(facts))
    if not target and facts.targets and torch.device == "cpu":
        detail = f"{what}, and there are signs of GPUs that cannot be seen from here."
        return Check(
            "build", "warn", detail, "Set HATCH_TORCH_BACKEND to theirs, and install again."
        )
    unused = not facts.targets and not facts.working and request.backend == "auto"
    if unused and torch.device not in ("cpu", "mps"):
        return Check("build", "warn", f"{what}, with no GPU to use here. It runs on the CPU.{own}")
    return Check("build", "pass", f"{what}.{own}")


def _kernels(facts: Facts, torch: Torch, build: Build | None) -> Check:
    target, machine = facts.target, facts.machine
    gpus = target.gpus if target and target.device == torch.device else ()
    if not gpus:
        return Check("kernels", "skip", "There is no GPU for this build.")
    if len(facts.working) >= len(gpus) and len(facts.working) == len(facts.devices):
        return Check("kernels", "pass", "It has code for every card.")
    if build is None:
        return Check("kernels", "skip", "This build does not say what it has code for.")
    unserved = rules.coverage(build, gpus, machine)[1]
    if not unserved:
        return Check("kernels", "pass", f"It has code for {', '.join(map(str, gpus))}.")
    listed = f" It has {', '.join(build.code)}." * (torch.device == "cuda")
    detail = f"torch {torch.version} {', and '.join(unserved.values())}.{listed}"
    ideal = facts.ideal
    if isinstance(ideal, Choice) and set(map(str, unserved)) <= set(ideal.left_out):
        if len(unserved) < len(gpus):
            mask = "CUDA_VISIBLE_DEVICES" if torch.device == "cuda" else "HIP_VISIBLE_DEVICES"
            return Check("kernels", "warn", detail, f"No build serves all. Hide it with {mask}.")
        step = (
            f"Stop asking for {facts.request.backend}, then run `HATCH_TORCH_BACKEND=auto {FIX}`."
        )
        return Check("kernels", "fail", detail, step)
    return Check("kernels", "fail", detail, repair(facts))


def _record(facts: Facts, torch: Torch, *, wrong: bool) -> Check:
    made, machine = facts.record, facts.machine
    if facts.record_error:
        return Check("record", "warn", facts.record_error, "Install the project again.")
    if made is None or made.backend is None:
        notes = " ".join(made.warnings) if made else ""
        return Check("record", "warn" if notes else "skip", notes or "No hook chose this torch.")
    chosen = f"{made.torch}+{made.backend}"
    # PyPI's backend goes with the version, and a Mac has one build whatever it is used for.
    other_backend = torch.backend != made.backend and made.index_url != "pypi"
    if other_backend or not allows(made.accepts, torch.public):
        detail = f"The install chose {chosen}, and something has replaced it with {torch.version}."
        if wrong or (made.device != "cpu" and torch.device == "cpu" and not facts.asked_for_cpu):
            return Check("record", "fail", detail, repair(facts))
        return Check("record", "warn", detail, "Install the project again to go back.")
    before, now = inventory(made.machine), inventory(machine)
    gone = made.device != "cpu" and made.machine.gpus and not machine.gpus and not facts.working
    if gone and not (facts.static or facts.asked_for_cpu or machine.gpus_hidden or made.named):
        detail = f"{chosen} was chosen for {', '.join(before)}, and no GPU is here now."
        step = "Attach the GPU or pass it in. If it is gone for good, set HATCH_TORCH_BACKEND=cpu."
        return Check("record", "fail", detail, step)
    for hardware, driver in ((before, made.machine.nvidia_driver), (now, machine.nvidia_driver)):
        hardware += [f"driver {driver}"] * bool(driver)
    if sorted(before) != sorted(now):
        was, present = (", ".join(hardware) or "no GPU" for hardware in (before, now))
        detail = f"{chosen} was chosen for {was}, and this machine has {present}."
        return Check("record", "warn", detail, repair(facts) if wrong else None)
    if made.warnings:
        return Check("record", "warn", "The install warned: " + " ".join(made.warnings))
    return Check("record", "pass", "The build and the hardware are as the install recorded.")


def _variables(facts: Facts, torch: Torch, build: Build | None) -> Check:
    target = facts.target
    needed: dict[str, str] = {}
    if target and target.device == torch.device and not facts.working:
        try:
            needed = selection.choose(facts.machine, Request(), [build] if build else []).env
        except Refusal:
            needed = (facts.record and facts.record.env) or {}
    wrong = {name: value for name, value in needed.items() if facts.system.env.get(name) != value}
    if wrong:
        pairs = " ".join(f"{name}={value}" for name, value in wrong.items())
        return Check("variables", "fail", f"{target} needs {pairs}.", f"Run `export {pairs}`.")
    if needed:
        return Check("variables", "pass", f"{' and '.join(needed)} is set.")
    return Check("variables", "skip", "No variable is missing.")

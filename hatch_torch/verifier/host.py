"""Hardware and driver: a GPU is there, its driver will do, and this process may use it."""

from __future__ import annotations

from collections.abc import Iterator

from hatch_torch.catalog import rules
from hatch_torch.machine import inventory
from hatch_torch.probe import kfd, nvidia
from hatch_torch.results import Check, Choice, Status
from hatch_torch.targets import UPDATE_THE_DRIVER, Target
from hatch_torch.verifier import FIX
from hatch_torch.verifier.facts import Facts
from hatch_torch.versions import dotted

_MASKS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}
_NIX_DRIVER = "/run/opengl-driver/lib"


def _told(name: str, status: Status, text: str) -> Check:
    """A probe's problem is one sentence of cause, then the step."""
    cause, _, step = text.partition(". ")
    return Check(name, status, cause + "." * bool(step), step or "Resolve that on the host.")


def _is_passthrough(problem: str) -> bool:
    return "passed in" in problem


def checks(facts: Facts) -> Iterator[Check]:
    yield _hardware(facts)
    yield _driver(facts)
    yield _access(facts)


def _hardware(facts: Facts) -> Check:
    machine = facts.machine
    found = ", ".join(inventory(machine)) or "No GPU"
    if machine.gpus_hidden and not machine.gpus and not facts.working and not facts.static:
        signs = [problem for problem in machine.problems if not _is_passthrough(problem)]
        default = "There are signs of GPUs that cannot be seen from here. Run this where they are."
        return _told("hardware", "warn", (*signs, default)[0])
    if not facts.working:
        for gpu, why in facts.unsupported.items():
            if (not gpu.integrated or machine.rosetta) and UPDATE_THE_DRIVER not in why:
                return Check("hardware", "warn", why)
    return Check("hardware", "pass", f"{found}; {machine}.")


def _driver(facts: Facts) -> Check:
    machine, target, torch = facts.machine, facts.target, facts.torch
    named = f"NVIDIA driver {machine.nvidia_driver}" if machine.nvidia_driver else "The driver"
    if facts.working:
        return Check("driver", "pass", f"{named} runs this build.")
    if facts.asked_for_cpu:
        return Check("driver", "skip", "The CPU was asked for.")
    for why in facts.unsupported.values():
        if UPDATE_THE_DRIVER in why:
            return Check(
                "driver", "fail", why.partition(". ")[0] + ".", "Update the NVIDIA driver."
            )
    if not target:
        return Check("driver", "skip", "No GPU here needs one.")
    faults = [problem for problem in machine.problems if not _is_passthrough(problem)]
    if target.device == "cuda" and not (machine.nvidia_driver or machine.jetson_l4t):
        faults += [nvidia.NOT_LOADED] * (not machine.problems)
    if faults:
        return _told("driver", "warn" if facts.static or target.optional else "fail", faults[0])
    if torch and (obstacle := rules.driver_obstacle(torch.backend, machine)):
        step = (
            f"Update the driver to {dotted(rules.driver_floor(torch.backend, machine.os))} or newer"
        )
        ideal = facts.ideal
        if isinstance(ideal, Choice) and not rules.driver_obstacle(ideal.backend, machine):
            step = f"Run `{FIX}` for {ideal.label}, which this driver runs. Or u{step[1:]}"
        return Check("driver", "fail", f"torch {torch.version} {obstacle}.", f"{step}.")
    if target.device == "cuda" and machine.nvidia_driver:
        return Check("driver", "pass", f"{named} is loaded.")
    return Check("driver", "skip", "Only real work can tell, below.")


def _access(facts: Facts) -> Check:
    if facts.working:
        return Check("access", "pass", "This process may use the GPU.")
    if facts.static or facts.asked_for_cpu:
        return Check("access", "skip", "No GPU is used in this run.")
    for problem in filter(_is_passthrough, facts.machine.problems):
        return _told("access", "fail", problem)
    target = facts.target
    if not target:
        return Check("access", "skip", "There is no GPU to use.")
    if found := _mask(facts, target):
        return found
    if facts.stated or facts.machine.os != "linux":
        return Check("access", "pass", "No variable hides the GPU.")
    return _nodes(facts, target) or Check("access", "pass", "Nothing hides or locks the GPU.")


def _mask(facts: Facts, target: Target) -> Check | None:
    """The runtime stops at the first entry that names no device."""
    count = sum(gpu.vendor == target.gpus[0].vendor for gpu in facts.machine.gpus)
    for name in _MASKS.get(target.device, ()):
        value = facts.system.env.get(name)
        if value is None or (target.device == "xpu" and not value):
            continue
        first = value.partition(",")[0].partition(".")[0].strip()
        if not (first.startswith(("GPU-", "MIG-")) or first in map(str, range(count))):
            valid = "0" if count == 1 else f"numbers from 0 to {count - 1}"
            detail = f"{name}={value!r} hides every GPU."
            return Check("access", "fail", detail, f"Unset {name}, or set it to {valid}.")
    return None


def _nodes(facts: Facts, target: Target) -> Check | None:
    system = facts.system
    if target.device == "cuda":
        nodes = ["/dev/nvidiactl"]
        searched = system.env.get("LD_LIBRARY_PATH", "")
        unseen = facts.torch and facts.torch.device == "cuda" and not facts.devices
        if unseen and system.exists(f"{_NIX_DRIVER}/libcuda.so.1") and _NIX_DRIVER not in searched:
            detail = "The driver's library is outside the loader's path."
            return Check("access", "fail", detail, f"Add {_NIX_DRIVER} to LD_LIBRARY_PATH.")
    elif target.device == "rocm":
        nodes = ["/dev/kfd", *(n.render_node for n in kfd.nodes(system) if n.gpu in target.gpus)]
    else:
        nodes = [f"/dev/dri/{n}" for n in system.listdir("/dev/dri") if n.startswith("renderD")]
        if not nodes and not facts.machine.wsl:
            step = "Load the i915 or xe driver. In a container, pass `--device /dev/dri`."
            return Check("access", "fail", "/dev/dri has no render node.", step)
        nodes = [] if any(map(system.may_use, nodes)) else nodes
    for node in nodes:
        if system.exists(node) and not system.may_use(node):
            step = (
                f'Join its group (usually render): `sudo usermod -aG "$(stat -c %G {node})" '
                '"$USER"`, then log in again. In a container, pass its number to `--group-add`.'
            )
            return Check("access", "fail", f"This user may not open {node}.", step)
    return None

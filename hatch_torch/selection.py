"""The decision: a pure function from a machine, a request and some builds to a Choice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hatch_torch import reasons
from hatch_torch.backends import device_of, toolkit
from hatch_torch.catalog import Build, rules
from hatch_torch.catalog.gpus import completed
from hatch_torch.errors import Refusal
from hatch_torch.fit import Fit, Request, assess, bounds
from hatch_torch.machine import Machine
from hatch_torch.results import Choice
from hatch_torch.targets import Target, check_jetson, check_platform, find_targets
from hatch_torch.versions import dotted


def choose(machine: Machine, request: Request, builds: Sequence[Build]) -> Choice:
    """The newest of `builds` that runs on the machine. The caller fills in the index's URL."""
    check_platform(machine)
    targets, unsupported = find_targets(machine)
    if request.backend != "auto":
        why = f"The backend {request.backend} was asked for."
        return _named(machine, request, builds, targets, why)
    check_jetson(machine)

    skipped = list(unsupported.values())
    for target in targets:
        if not request.supports_device(target.device):
            skipped.append(f"The project's `backends` has nothing for {target}.")
            continue
        try:
            choice = _best(machine, request, builds, target)
        except Refusal as refusal:
            if not target.optional:
                raise
            skipped.append(str(refusal))
            continue
        idle = [g for g in map(completed, machine.gpus) if g not in target.gpus]
        return reasons.with_idle_gpus(choice, idle, unsupported).warn(*machine.problems)

    fallback = request.no_gpu or ("cpu" if request.supports_device("cpu") else "error")
    if fallback == "error":
        raise Refusal(
            " ".join([*skipped, "This project needs a GPU, and none that it supports was found."])
            + " To install for another machine, name its backend in HATCH_TORCH_BACKEND."
        )
    why = "No usable GPU was found." if machine.gpus else "No GPU was found."
    if fallback != "cpu":
        why += f" The project's `no-gpu` setting is {fallback}."
    choice = _named(machine, request._replace(backend=fallback, backends=()), builds, [], why)
    return choice.warn(*skipped, *machine.problems)


def _named(
    machine: Machine, request: Request, builds: Sequence[Build], targets: list[Target], why: str
) -> Choice:
    """Honour a named backend, in a release that runs here if it has one."""
    device = device_of(request.backend)
    target = next((t for t in targets if t.device == device and t.gpus), Target(device))
    try:
        choice = _best(machine, request, builds, target)
    except Refusal:
        # The name may be meant for another machine, so this one's GPU and driver are no bar.
        choice = _best(machine._replace(nvidia_driver=None), request, builds, Target(device))
        build = next(b for b in builds if b.label == choice.label)
        obstacles = assess(build, machine, request, target).obstacles
        choice = choice._replace(left_out=tuple(map(str, target.gpus)))
        choice = choice.warn(*(f"{choice.label} {text}." for text in obstacles.values()))
    if device != "cpu" and targets and all(t.device != device for t in targets):
        choice = choice.warn(f"{choice.label} cannot use {targets[0]}.")
    return choice._replace(reasons=(why, *choice.reasons))


def _serves(build: Build, request: Request, target: Target) -> bool:
    if target.device == "cpu":
        return build.backend == "cpu" or build.pypi  # PyPI has one build, and it runs on a CPU
    return device_of(build.backend) == target.device and request.backend in ("auto", build.backend)


def _best(machine: Machine, request: Request, builds: Sequence[Build], target: Target) -> Choice:
    fits = [assess(b, machine, request, target) for b in builds if _serves(b, request, target)]
    possible = [fit for fit in fits if not fit.obstacles]
    if not possible:
        raise Refusal(reasons.refusal(machine, request, target, fits, builds))
    releases = Counter(fit.build.backend for fit in fits if set(fit.obstacles) <= {"spec"})
    # CUDA 12 cannot compile kernels at run time for a DGX Spark.
    spark = any(gpu.arch == "12.1" for gpu in target.gpus)

    def rank(fit: Fit) -> tuple[object, ...]:
        build = fit.build
        cuda = target.device == "cuda"
        return (
            not fit.unserved,
            build.backend == request.prefer,
            build.version,
            spark and toolkit(build.backend) >= (13,),
            releases[build.backend],  # room for other packages' constraints on torch
            cuda and rules.driver_is_native(build.backend, machine),
            toolkit(build.backend),
        )

    best = max(possible, key=rank)
    build = best.build
    env = {}
    if best.pretend:
        env["HSA_OVERRIDE_GFX_VERSION"] = rules.OVERRIDE_VALUES[best.pretend]
    if machine.wsl and target.device == "rocm" and toolkit(build.backend) < (7, 13):
        env["HSA_ENABLE_DXG_DETECTION"] = "1"
    served = [gpu for gpu in target.gpus if gpu not in best.unserved]
    return Choice(
        backend="cpu" if build.backend == "mps" and target.device == "cpu" else build.backend,
        torch=dotted(build.version),
        index_url="pypi" if build.pypi else "",
        device=target.device,
        env=env,
        reasons=reasons.in_favour(best, machine, request, target, possible),
        warnings=reasons.warnings(best, machine, request, target),
        ruled_out=reasons.ruled_out(best, fits),
        bounds=bounds(best, fits),
        left_out=tuple(map(str, best.unserved)),
        extras=tuple(sorted({f"device-{gpu.arch or 'all'}" for gpu in served} or {"device-all"}))
        if build.by_amd
        else (),
    )

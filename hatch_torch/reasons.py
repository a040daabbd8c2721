"""The words for a decision: why a build won, why others lost, and why none fits."""

from __future__ import annotations

from collections.abc import Sequence

from hatch_torch.backends import device_of, toolkit
from hatch_torch.catalog import Build, rules
from hatch_torch.fit import Fit, Request
from hatch_torch.machine import Gpu, Machine
from hatch_torch.results import Choice
from hatch_torch.targets import Target
from hatch_torch.versions import Release, dotted, release, span

UNSEEN = (
    "There are signs of GPUs that cannot be seen from here, so this is a GPU build. To be sure of "
    "it, run `hatch-torch detect --json` on the target, and pass that file to `hatch-torch use`."
)


def _backends(fits: Sequence[Fit]) -> str:
    return ", ".join(sorted({fit.build.backend for fit in fits}, key=toolkit))


def _versions(fits: Sequence[Fit]) -> str:
    return span(fit.build.version for fit in fits)


def in_favour(
    best: Fit, machine: Machine, request: Request, target: Target, possible: Sequence[Fit]
) -> tuple[str, ...]:
    build = best.build
    served = " and ".join(str(gpu) for gpu in target.gpus if gpu not in best.unserved)
    within = f" within torch{request.torch}" if request.torch else ""
    lines = [
        f"{build.label} is the newest {'PyPI ' * build.pypi}build{within} "
        f"for {served or 'this platform'} and Python {machine.python}."
    ]
    if target.device == "cuda" and machine.nvidia_driver:
        native = rules.driver_is_native(build.backend, machine)
        lines.append(
            f"Driver {machine.nvidia_driver} runs CUDA {dotted(toolkit(build.backend))}"
            f"{'' if native else ' through minor-version compatibility'}."
        )
    rivals = [f for f in possible if f.build.version == build.version and f is not best]
    if rivals:
        lines.append(
            f"{_backends(rivals)} would do too; {build.backend} leaves the most room for other "
            "packages' constraints on torch."
        )
    if build.standing == "assumed":
        lines.append(
            f"{build.label} is not in the catalog, so it is assumed to have the same "
            "architectures as the nearest build that is."
        )
    if build.version < (2, 3):
        lines.append("This release predates NumPy 2, so it comes with numpy<2.")
    return tuple(lines)


def warnings(best: Fit, machine: Machine, request: Request, target: Target) -> tuple[str, ...]:
    build = best.build
    mask = "CUDA_VISIBLE_DEVICES" if target.device == "cuda" else "HIP_VISIBLE_DEVICES"
    lines = [
        f"{gpu} is left out: no one build serves it and {target}. Hide it with {mask}."
        for gpu in best.unserved
    ]
    if target.device == "cuda" and not target.gpus and request.backend == "auto":
        lines.append(UNSEEN)
    if target.device == "cuda" and target.gpus and not machine.nvidia_driver:
        floor = dotted(rules.driver_floor(build.backend, machine.os))
        lines.append(f"No working NVIDIA driver was found. This build needs {floor} or newer.")
    if target.device == "cpu" and device_of(build.backend) == "cuda":
        lines.append("PyPI has no CPU build for this platform. Its CUDA build runs, but is large.")
    if target.device == "cpu" and machine.platform == "macos-x86_64":
        lines.append("2.2.2 is the last release for x86_64 macOS, and no macOS wheel has CUDA.")
    if build.exists == "guess":
        lines.append(f"{build.label} is a guess, since AMD's index was not consulted.")
    if best.pretend:
        value = rules.OVERRIDE_VALUES[best.pretend]
        proven = all(rules.OVERRIDES.get(gpu.arch or "", ("", True))[1] for gpu in target.gpus)
        lines.append(
            f"Set HSA_OVERRIDE_GFX_VERSION={value} when you run it (`hatch-torch env` prints it)."
            + " Reports of this override are mixed." * (not proven)
        )
    for gpu in target.gpus:
        if gpu.arch is None and gpu.vendor in ("nvidia", "amd"):
            lines.append(f"The architecture of {gpu} is unknown, so it is assumed to be recent.")
        elif gpu.arch == "12.1" and toolkit(build.backend) < (13,):
            lines.append(f"CUDA 12 may fail to compile kernels for {gpu}. Prefer torch>=2.9.")
        elif gpu.arch == "gfx900":
            lines.append(f"{build.label} lists gfx900, but is not confirmed to work on it.")
    return tuple(lines)


def with_idle_gpus(choice: Choice, idle: Sequence[Gpu], unsupported: dict[Gpu, str]) -> Choice:
    """Name the GPUs that played no part in the choice."""
    for gpu in idle:
        line = unsupported.get(gpu, f"{gpu} is not used, since a better GPU is present.")
        if gpu.vendor == "amd" and choice.device == "rocm":
            choice = choice.warn(f"{line} It may be device 0; hide it with HIP_VISIBLE_DEVICES.")
        elif gpu.integrated:
            choice = choice._replace(reasons=(*choice.reasons, line))
        else:
            choice = choice.warn(line)
    return choice


def ruled_out(best: Fit, fits: Sequence[Fit]) -> tuple[str, ...]:
    """One line for each reason against the newer builds."""
    groups: dict[str, list[Fit]] = {}
    for fit in sorted(fits, key=lambda fit: fit.build.version, reverse=True):
        if fit.build.version > best.build.version:
            obstacles = {"spec": "", **fit.obstacles}  # the project's own word comes first
            why = [*filter(None, obstacles.values()), *fit.unserved.values()]
            groups.setdefault(why[0] if why else "is on another backend", []).append(fit)
    return tuple(f"{_versions(fits)} on {_backends(fits)}: {why}." for why, fits in groups.items())


def _way_out(kind: str, fits: Sequence[Fit]) -> str:
    newest = max(fits, key=lambda fit: fit.build.version)
    obstacle = newest.obstacles[kind]
    if kind == "spec":
        return f"These releases would run: {_versions(fits)}. The newest {obstacle}; change it."
    if kind == "python":
        pythons: set[Release] = {release(p) for fit in fits for p in fit.build.pythons}
        return f"torch {_versions(fits)} would run with another Python ({span(pythons)})."
    if kind == "policy":
        return f"{_backends(fits)} would run. Add one to the project's `backends`."
    if kind == "exists":
        step = "Check HATCH_TORCH_INDEX, and that the index can be reached."
        return f"{_backends(fits)} would run, but {newest.build.label} {obstacle}. {step}"
    return f"{newest.build.label} {obstacle}."


def refusal(
    machine: Machine, request: Request, target: Target, fits: Sequence[Fit], builds: Sequence[Build]
) -> str:
    """Say that nothing fits, and each single change that would make something fit."""
    on_pypi = machine.os != "macos" and any(build.pypi for build in builds)
    kind = "PyPI" if on_pypi else "torch"
    if request.backend in ("auto", "cpu"):
        subject = f"No {kind} build for {target}"
    else:
        subject = f"No {kind} build on {request.backend}"
    within = f" fits torch{request.torch} and" if request.torch else ""
    lines = [f"{subject}{within} runs on {machine}."]
    for obstacle in ("spec", "exists", "python", "driver", "system", "policy"):
        near = [f for f in fits if set(f.obstacles) == {obstacle}]
        if near := [f for f in near if obstacle != "python" or f.build.pythons]:
            lines.append(_way_out(obstacle, near))
    if len(lines) == 1 and (able := [f for f in fits if "gpu" not in f.obstacles]):
        nearest = min(reversed(able), key=lambda fit: len(fit.obstacles))
        lines.append(f"{nearest.build.label} {', and '.join(nearest.obstacles.values())}.")
    if machine.rosetta:
        lines.append("This x86_64 Python runs under Rosetta. Use an arm64 Python instead.")
    elif on_pypi and target.device != "cpu":
        lines.append("For other builds, set HATCH_TORCH_INDEX to a mirror of the PyTorch index.")
    if target.device != "cpu":
        lines.append("To go without the GPU, set HATCH_TORCH_BACKEND=cpu.")
    return "\n".join(lines)

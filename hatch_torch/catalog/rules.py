"""What runs where. Each rule returns what stands in the way, or None."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from hatch_torch.backends import device_of, toolkit
from hatch_torch.catalog import Build
from hatch_torch.catalog.gpus import xpu_since
from hatch_torch.machine import Gpu, Machine
from hatch_torch.versions import Release, dotted, release

DEVICE_OF_VENDOR = {"nvidia": "cuda", "amd": "rocm", "intel": "xpu", "apple": "mps"}

# Minor-version compatibility: any build of a CUDA major runs from this driver on.
_DRIVER_FLOOR: dict[int, dict[str, Release]] = {
    11: {"linux": (450, 80, 2), "windows": (452, 39)},
    12: {"linux": (525, 60, 13), "windows": (528, 33)},
    13: {"linux": (580,), "windows": (580,)},
}
# The driver branch that came with each toolkit. Only from there on can it compile that PTX.
_NATIVE_BRANCH: dict[Release, int] = {
    (11, 7): 515,
    (11, 8): 520,
    (12, 1): 530,
    (12, 4): 550,
    (12, 6): 560,
    (12, 8): 570,
    (12, 9): 575,
    (13, 0): 580,
    (13, 1): 590,
    (13, 2): 595,
    (13, 3): 610,
    (13, 4): 615,
    (13, 5): 620,
}
# Jetson chips run only SASS made for exactly them.
_EXACT_ONLY = {53, 62, 72, 87, 101}

# Targets that run as another one under HSA_OVERRIDE_GFX_VERSION, and whether that is well proven.
# Left out on purpose: gfx1010 to 1012 (broken since ROCm 5.3), gfx1036, gfx1103 and gfx90c.
OVERRIDES = {
    "gfx1031": ("gfx1030", True),
    "gfx1032": ("gfx1030", True),
    "gfx1033": ("gfx1030", False),
    "gfx1034": ("gfx1030", False),
    "gfx1035": ("gfx1030", False),
    "gfx1101": ("gfx1100", False),
    "gfx1102": ("gfx1100", False),
    "gfx1150": ("gfx1100", False),
    "gfx1151": ("gfx1100", False),
    "gfx1152": ("gfx1100", False),
}
OVERRIDE_VALUES = {"gfx1030": "10.3.0", "gfx1100": "11.0.0"}


def capability(arch: str) -> int:
    return int(arch.replace(".", ""))


@cache
def sass_covers(code: Sequence[str], card: int) -> bool:
    """sm_XY runs on X.Z for Z >= Y, and never across majors."""
    targets = [int(target) for target in code]
    if card in _EXACT_ONLY:
        return card in targets or (card == 101 and 110 in targets)  # Thor, renumbered in CUDA 13
    return any(target // 10 == card // 10 and target <= card for target in targets)


def driver_floor(backend: str, system: str) -> Release:
    return _DRIVER_FLOOR.get(toolkit(backend)[0], {}).get(system, ())


def driver_is_native(backend: str, machine: Machine) -> bool:
    branch = _NATIVE_BRANCH.get(toolkit(backend))
    return bool(branch and release(machine.nvidia_driver or "") >= (branch,))


def driver_obstacle(backend: str, machine: Machine) -> str | None:
    if device_of(backend) != "cuda" or not machine.nvidia_driver:
        return None
    have, floor = release(machine.nvidia_driver), driver_floor(backend, machine.os)
    if have >= floor[: len(have)]:  # "525" alone means some driver of that branch
        return None
    return f"needs NVIDIA driver {dotted(floor)} or newer, and this one is {machine.nvidia_driver}"


def _cuda(build: Build, gpu: Gpu, machine: Machine) -> str | None:
    if gpu.arch is None:
        return None
    card = capability(gpu.arch)
    if sass_covers(build.code, card):
        return None
    if card in (72, 87) and build.version >= (2, 14) and toolkit(build.backend) >= (13, 2):
        card -= card % 10
        if sass_covers(build.code, card):
            return None
    # Old PTX (compute_37 on Windows) would compile, but that build's libraries lack new cards.
    newest = max(map(int, build.code), default=0)
    if driver_is_native(build.backend, machine) and any(
        newest <= int(target) <= card for target in build.ptx
    ):
        return None
    return f"has no code for {gpu}"


def _rocm(build: Build, gpu: Gpu, pretend: str | None) -> str | None:
    target = gpu.arch
    if target is None:  # newer than the PCI table, or older than ROCm: only the driver can say
        return f"is not known to support {gpu}" if gpu.integrated else None
    if pretend:
        if pretend not in (target, OVERRIDES.get(target, ("",))[0]):
            return f"cannot run {gpu} as {pretend}"
        target = pretend
    if target in build.broken or target == "gfx1036":
        return f"fails on {gpu} at the first matrix product"
    return None if target in build.code else f"has no code for {gpu}"


def gpu_obstacle(
    build: Build, gpu: Gpu, machine: Machine, pretend: str | None = None
) -> str | None:
    """`pretend` is the gfx target that HSA_OVERRIDE_GFX_VERSION names."""
    device = device_of(build.backend)
    if device != DEVICE_OF_VENDOR[gpu.vendor]:
        return f"cannot use {gpu}"
    if device == "cuda":
        return _cuda(build, gpu, machine)
    if device == "rocm":
        return _rocm(build, gpu, pretend)
    if device == "xpu":
        since = xpu_since(gpu, machine.os)
        return None if since and build.version >= since else f"does not support {gpu}"
    if machine.os_version and (*release(machine.os_version), 0) < build.mps:
        return f"needs macOS {dotted(build.mps)} for MPS, and this is {machine.os_version}"
    return None


def coverage(
    build: Build, gpus: Sequence[Gpu], machine: Machine
) -> tuple[str | None, dict[Gpu, str]]:
    """The target to pretend to be, if that helps, and the GPUs left unserved, with the reason.

    The override applies to the whole process, so one value must do for all. gpus[0] matters most.
    """
    options: list[str | None] = [None]
    if device_of(build.backend) == "rocm" and machine.os == "linux":
        options += [OVERRIDES[gpu.arch][0] for gpu in gpus if gpu.arch in OVERRIDES]
    outcomes = [
        (pretend, {g: why for g in gpus if (why := gpu_obstacle(build, g, machine, pretend))})
        for pretend in options
    ]
    return min(outcomes, key=lambda o: (any(gpu in o[1] for gpu in gpus[:1]), len(o[1])))


def system_version(machine: Machine) -> Release:
    """The glibc or macOS version that wheel tags are measured against; () when unknown."""
    text = {"linux": machine.libc, "macos": machine.os_version}.get(machine.os)
    return (*release(text), 0) if text else ()


def system_obstacle(build: Build, machine: Machine) -> str | None:
    have = system_version(machine)
    if not have or have >= build.floor:
        return None
    name = "glibc" if machine.os == "linux" else "macOS"
    return f"needs {name} {dotted(build.floor)}, and this is {dotted(have[:-1])}"

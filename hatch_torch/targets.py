"""Which of a machine's GPUs to choose for, and in what order."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch import catalog
from hatch_torch.catalog import rules
from hatch_torch.catalog.gpus import completed
from hatch_torch.errors import Refusal
from hatch_torch.machine import Gpu, Machine
from hatch_torch.versions import release

UPDATE_THE_DRIVER = "Update the driver, then install again."
_INSTINCT = ("gfx908", "gfx90a", "gfx942", "gfx950")


class Target(NamedTuple):
    device: str
    gpus: tuple[Gpu, ...] = ()  # best first; none when they are out of sight

    @property
    def optional(self) -> bool:
        """Integrated graphics come with most laptops, so they never block an install."""
        return self.device != "mps" and bool(self.gpus) and self.gpus[0].integrated

    def __str__(self) -> str:
        if self.device == "cpu":
            return "this machine"
        return str(self.gpus[0]) if self.gpus else "the GPUs that cannot be seen from here"


def check_platform(machine: Machine) -> None:
    if machine.platform not in catalog.PLATFORMS:
        raise Refusal(
            f"PyTorch publishes no wheels for {machine.platform}. Install your vendor's torch, "
            "and set HATCH_TORCH_BACKEND=none to leave it alone."
        )
    if (machine.libc or "").startswith("musl"):
        raise Refusal(
            "PyTorch publishes no wheels for musl (Alpine), and a glibc wheel fails at import. "
            "Use a glibc system or image, such as python:3.12-slim."
        )


def check_jetson(machine: Machine) -> None:
    major = release(machine.jetson_l4t or "")[:1]
    if major and major < (38,):
        jetpack = {32: 4, 34: 5, 35: 5, 36: 6}.get(major[0], "before 7")
        raise Refusal(
            f"PyTorch's wheels cannot use the GPU on JetPack {jetpack} (L4T {machine.jetson_l4t}). "
            "Install NVIDIA's torch for this JetPack and set HATCH_TORCH_BACKEND=none, or move an "
            "Orin to JetPack 7.2. HATCH_TORCH_BACKEND=cpu gives a CPU build."
        )


def _strength(gpu: Gpu) -> tuple[bool, int]:
    if not gpu.arch:
        return False, 1 << 16  # newer than every table
    if gpu.vendor == "nvidia":
        return False, rules.capability(gpu.arch)
    return gpu.arch in _INSTINCT, int(gpu.arch[3:], 16)


def _why_unsupported(gpu: Gpu, machine: Machine) -> str | None:
    if machine.os == "macos" and machine.arch == "x86_64":
        if gpu.vendor == "apple":
            return f"This x86_64 Python runs under Rosetta. Use an arm64 Python to use {gpu}."
        return f"{gpu} is not used: no macOS wheel has CUDA or ROCm."
    builds = catalog.builds_for(machine.platform, machine.python)
    able = [build for build in builds if not rules.coverage(build, [gpu], machine)[1]]
    if not able:
        where = f"macOS {machine.os_version}" if machine.os == "macos" else machine.platform
        return f"No release of torch 2 supports {gpu} on {where}."
    if all(rules.driver_obstacle(build.backend, machine) for build in able):
        obstacle = rules.driver_obstacle(able[0].backend, machine)
        return f"Every build for {gpu} {obstacle}. {UPDATE_THE_DRIVER}"
    return None


def find_targets(machine: Machine) -> tuple[list[Target], dict[Gpu, str]]:
    """The GPU targets, best first, and the GPUs that no release can use, with the reason."""
    gpus = list(dict.fromkeys(map(completed, machine.gpus)))
    if not gpus and machine.os == "macos" and (machine.arch == "aarch64" or machine.rosetta):
        gpus = [Gpu("apple", "Apple Silicon", integrated=True)]
    unsupported = {gpu: why for gpu in gpus if (why := _why_unsupported(gpu, machine))}
    usable = sorted((gpu for gpu in gpus if gpu not in unsupported), key=_strength, reverse=True)
    targets = [
        Target(device, group)
        for integrated in (False, True)
        for vendor, device in rules.DEVICE_OF_VENDOR.items()
        if (group := tuple(g for g in usable if (g.vendor, g.integrated) == (vendor, integrated)))
    ]
    unseen = machine.gpus_hidden or (machine.nvidia_driver and not gpus)
    if unseen and machine.os != "macos" and all(target.optional for target in targets):
        targets.insert(0, Target("cuda"))
    return targets, unsupported

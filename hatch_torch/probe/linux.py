"""Linux, with WSL2 and Jetson."""

from __future__ import annotations

import re

from hatch_torch.machine import Gpu, Machine
from hatch_torch.probe import hidden, kfd, nvidia, pci
from hatch_torch.probe.system import System

LIBRARY_FOLDERS = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
)
NOT_PASSED_IN = "The GPU is not passed into this container. Start it with {}."
_VERSION = r"[0-9]{1,6}\.[0-9]{1,6}(?:\.[0-9]{1,6})?"
_TEGRA = {
    "tegra210": ("Jetson Nano", "5.3"),
    "tegra186": ("Jetson TX2", "6.2"),
    "tegra194": ("Jetson Xavier", "7.2"),
    "tegra234": ("Jetson Orin", "8.7"),
    "tegra264": ("Jetson Thor", "11.0"),
}


def probe_linux(system: System, machine: Machine) -> Machine:
    kernel = (system.read("/proc/sys/kernel/osrelease") or "").lower()
    cards = pci.cards(system)
    # A card bound to vfio belongs to a virtual machine.
    ours = [card for card in cards if not (card.driver or "").startswith("vfio")]
    machine = machine._replace(
        libc=_libc(system),
        wsl="microsoft" in kernel and "wsl" in kernel,
        gpus=tuple(card.gpu for card in ours),
        nvidia_driver=_module_version(system),
    )
    machine = _amd(system, _jetson(system, machine, kernel))
    machine = _nvidia(system, machine, ours, listed=bool(cards))
    if machine.wsl and not machine.gpus and system.exists("/dev/dxg"):
        from hatch_torch.probe.windows import from_wsl

        machine = from_wsl(system, machine)
    if all(gpu.integrated for gpu in machine.gpus) and (sign := hidden.sign(system)):
        machine = machine._replace(gpus_hidden=True, problems=(*machine.problems, sign))
    return machine


def _libc(system: System) -> str | None:
    if glibc := system.glibc():
        return glibc
    return "musl" if any(name.startswith("ld-musl") for name in system.listdir("/lib")) else None


def _module_version(system: System) -> str | None:
    """`550.144.03`, or `NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07  Fri May ...`."""
    for path in ("/sys/module/nvidia/version", "/proc/driver/nvidia/version"):
        if found := re.search(_VERSION, (system.read(path) or "").partition("\n")[0]):
            return found[0]
    return None


def _jetson(system: System, machine: Machine, kernel: str) -> Machine:
    """`# R36 (release), REVISION: 4.3, GCID: ...`. A container may have only the kernel's name."""
    text = system.read("/etc/nv_tegra_release") or ""
    if found := re.search(r"R([0-9]{1,3}) \(release\), REVISION: ([0-9]{1,3})", text):
        l4t = f"{found[1]}.{found[2]}"
    elif "-tegra" in kernel:
        series = {"4.9": "32", "5.10": "35", "5.15": "36"}
        l4t = series.get(".".join(kernel.split(".")[:2]), "38")
    else:
        return machine
    board = system.read("/proc/device-tree/compatible") or ""
    name, arch = next((v for chip, v in _TEGRA.items() if chip in board), ("Jetson", None))
    gpus = machine.gpus or (Gpu("nvidia", name, None, arch),)
    return machine._replace(jetson_l4t=l4t, gpus=gpus)


def _amd(system: System, machine: Machine) -> Machine:
    measured = {node.gpu.pci_id: node.gpu for node in kfd.nodes(system)}
    gpus = [measured.get(gpu.pci_id, gpu) for gpu in machine.gpus]
    gpus += [gpu for gpu in measured.values() if gpu not in gpus]
    machine = machine._replace(gpus=tuple(gpus))
    if any(g.vendor == "amd" and not g.integrated for g in gpus) and not system.exists("/dev/kfd"):
        if hidden.in_container(system):
            problem = NOT_PASSED_IN.format("`--device /dev/kfd --device /dev/dri`")
            return machine._replace(gpus_hidden=True, problems=(problem,))
        return machine._replace(problems=("/dev/kfd is missing. Load the amdgpu kernel driver.",))
    return machine


def driver_library(system: System) -> str | None:
    paths = (f"{folder}/libcuda.so.1" for folder in LIBRARY_FOLDERS)
    return next(filter(system.exists, paths), None)


def _nvidia(system: System, machine: Machine, cards: list[pci.Card], *, listed: bool) -> Machine:
    gpus = [gpu for gpu in machine.gpus if gpu.vendor == "nvidia"]
    library = driver_library(system)
    problem = None
    if any(card.driver == "nouveau" for card in cards):
        problem = "The nouveau driver holds the NVIDIA GPU, and has no CUDA. Install NVIDIA's."
    elif machine.jetson_l4t or machine.wsl:
        pass  # neither has the usual module or device nodes
    elif (gpus or machine.nvidia_driver) and hidden.in_container(system):
        if not system.exists("/dev/nvidiactl"):
            problem = NOT_PASSED_IN.format("`--gpus all`")
            machine = machine._replace(gpus_hidden=True)
    elif gpus and not machine.nvidia_driver and not system.exists("/dev/nvidiactl"):
        problem = nvidia.NOT_LOADED
    if not problem and library and machine.nvidia_driver and not machine.jetson_l4t:
        installed = re.search(rf"so\.({_VERSION})$", system.link_name(library) or "")
        if installed and installed[1] != machine.nvidia_driver:
            problem = nvidia.MISMATCH
    if problem:
        return nvidia.with_answer(machine, nvidia.Answer(problem=problem))

    if gpus:
        incomplete = not machine.nvidia_driver or not all(gpu.arch for gpu in gpus)
    else:  # WSL2 and some sandboxes have a driver but no PCI view
        driven = machine.nvidia_driver or system.exists("/dev/nvidiactl")
        incomplete = bool(driven or (not listed and (library or system.which("nvidia-smi"))))
    if not incomplete:
        return machine
    answer = nvidia.ask(system)
    if not gpus and not answer.gpus and not answer.problem and machine.nvidia_driver:
        answer = answer._replace(problem="The NVIDIA driver is loaded, but shows no GPU here.")
    return nvidia.with_answer(machine, answer)

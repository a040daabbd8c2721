"""Finding out what machine this is.

The order on Linux: plain files (PCI devices, the NVIDIA module's version, KFD, Jetson's release
file), then NVML and nvidia-smi for what those cannot tell, then signs of GPUs out of sight.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hatch_torch.probe.system import System

if TYPE_CHECKING:
    from hatch_torch.machine import Machine


def probe(system: System | None = None) -> Machine:
    from hatch_torch.machine import Machine

    system = system or System()
    machine = Machine(system.os, system.arch, system.python)
    if system.os == "macos":
        from hatch_torch.probe.macos import probe_macos

        return probe_macos(system, machine)
    if system.os == "windows":
        from hatch_torch.probe.windows import probe_windows

        return probe_windows(system, machine)
    from hatch_torch.probe.linux import probe_linux

    return probe_linux(system, machine)

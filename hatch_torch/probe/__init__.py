"""Finding out what machine this is.

The order on Linux: plain files (PCI devices, the NVIDIA module's version, KFD, Jetson's release
file), less the cards that this process cannot use, then NVML and nvidia-smi for what those
cannot tell, then signs of GPUs out of sight.
"""

from __future__ import annotations

import logging

from hatch_torch.model.machine import Machine
from hatch_torch.probe.linux import probe_linux
from hatch_torch.probe.macos import probe_macos
from hatch_torch.probe.system import System
from hatch_torch.probe.windows import probe_windows

logger = logging.getLogger(__name__)


def probe(system: System | None = None) -> Machine:
    system = system or System()
    fill_in = {"macos": probe_macos, "windows": probe_windows}.get(system.os, probe_linux)
    machine = fill_in(system, Machine(system.os, system.arch, system.python))
    logger.debug("Found %r", machine)
    return machine

"""Detect this machine's system and GPUs.

On Linux, files come first: PCI devices, the NVIDIA module's version, AMD's KFD and Jetson's release
file. The cards that this process cannot use are then dropped. NVML and nvidia-smi fill any gaps,
and the last step looks for signs of GPUs that cannot be seen.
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
    """Return the Machine that a System describes, which by default is the real one."""
    system = system or System()
    fill_in = {"macos": probe_macos, "windows": probe_windows}.get(system.os, probe_linux)
    machine = fill_in(system, Machine(system.os, system.arch, system.python))
    logger.debug("Found %r", machine)
    return machine

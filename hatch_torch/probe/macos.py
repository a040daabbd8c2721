"""macOS. The kernel's answers hold under Rosetta and for Pythons built on an old SDK."""

from __future__ import annotations

import re

from hatch_torch.machine import Gpu, Machine
from hatch_torch.probe.system import System


def probe_macos(system: System, machine: Machine) -> Machine:
    version = system.sysctl("kern.osproductversion")
    if version in (None, "10.16"):  # the alias that old programs are given for 11 and later
        darwin = int((re.match(r"\d+", system.sysctl("kern.osrelease") or "") or "0")[0])
        version = f"{darwin + 1 if darwin >= 25 else darwin - 9}.0" if darwin >= 20 else None
    machine = machine._replace(
        os_version=version, rosetta=system.sysctl("sysctl.proc_translated") == "1"
    )
    if system.sysctl("hw.optional.arm64") != "1":
        return machine
    chip = system.sysctl("machdep.cpu.brand_string") or ""
    name = chip if chip.startswith("Apple") else "Apple Silicon"
    return machine._replace(gpus=(Gpu("apple", name, integrated=True),))

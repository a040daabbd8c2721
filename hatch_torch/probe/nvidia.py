"""Asking NVML, then nvidia-smi, for what the files cannot tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from hatch_torch.catalog.gpus import identify
from hatch_torch.machine import Gpu, Machine
from hatch_torch.probe.system import Outcome, System

MISMATCH = "The loaded NVIDIA kernel module and its libraries differ in version. Reboot."
NOT_LOADED = "The NVIDIA kernel module is not loaded. Install the driver, or reboot if it is new."
# NVML's error codes, which nvidia-smi also exits with.
_PROBLEMS = {
    4: "This user may not query the NVIDIA driver. Check the permissions of /dev/nvidia*.",
    9: NOT_LOADED,
    15: "The NVIDIA GPU has fallen off the bus. Reboot, and check its power and cooling.",
    17: "The operating system blocks access to the NVIDIA GPU. Ask its administrator.",
    18: MISMATCH,
}
_NO_DEVICES, _NO_LIBRARY = 6, 12


class Answer(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    problem: str | None = None


def parse_rows(output: str) -> Answer:
    """Rows like `NVIDIA GeForce RTX 3080 Ti, 0x220810DE, 591.44, 8.6`. Any field may be [N/A]."""
    gpus, driver = [], None
    for line in output.splitlines():
        row = re.fullmatch(
            r"(.+?), (?:0x([0-9a-f]{4})10de|\[?N/A\]?|0x\w+), ([^,]+)(?:, ([^,]+))?",
            line.strip(),
            re.IGNORECASE,
        )
        if not row:
            continue
        pci_id = row[2] and f"10de:{row[2].lower()}"
        known = identify(pci_id) if pci_id else None
        measured = re.fullmatch(r"\d{1,2}\.\d", row[4] or "", re.ASCII)
        arch = measured[0] if measured else known.arch if known else None
        gpus.append(Gpu("nvidia", row[1].removeprefix("NVIDIA "), pci_id, arch))
        driver = row[3] if re.fullmatch(r"\d{1,6}(\.\d{1,6})+", row[3], re.ASCII) else driver
    return Answer(tuple(gpus), driver)


def _smi(system: System) -> Outcome | None:
    if system.os == "windows":
        folders = (
            system.env.get("WINDIR", "C:/Windows") + "/System32",
            system.env.get("PROGRAMFILES", "C:/Program Files") + "/NVIDIA Corporation/NVSMI",
        )
        tool = system.which("nvidia-smi.exe", *folders)
    else:
        tool = system.which("nvidia-smi", "/usr/lib/wsl/lib", "/usr/bin", "/usr/sbin")
    if not tool:
        return None
    query = "--query-gpu=name,pci.device_id,driver_version"
    outcome = system.run([tool, f"{query},compute_cap", "--format=csv,noheader"])
    if outcome.code == 2:  # an old binary fails the whole query over one unknown field
        outcome = system.run([tool, query, "--format=csv,noheader"])
    return outcome


def ask(system: System) -> Answer:
    outcomes = [system.nvml()]
    if outcomes[0].code != 0 and (smi := _smi(system)):
        outcomes.append(smi)
    for code, output in reversed(outcomes):
        if code == 0 and ((answer := parse_rows(output)).gpus or not output.strip()):
            return answer
    codes = [outcome.code for outcome in outcomes]
    for code in codes:
        if code in _PROBLEMS:
            return Answer(problem=_PROBLEMS[code])
    if codes == [_NO_LIBRARY] or codes[-1] == _NO_DEVICES:
        return Answer()
    how = "hung" if None in codes else "failed"
    return Answer(problem=f"NVIDIA's tools {how} when asked for the GPUs. Check `nvidia-smi`.")


def with_answer(machine: Machine, answer: Answer) -> Machine:
    """Merge the tools' answer into what the files showed. A failure never means 'no GPU'."""
    gpus = machine.gpus
    if answer.gpus:
        told = {gpu.pci_id for gpu in answer.gpus}
        kept = [g for g in gpus if g.vendor != "nvidia" or (g.arch and g.pci_id not in told)]
        gpus = (*answer.gpus, *kept)
    seen = any(gpu.vendor == "nvidia" for gpu in gpus)
    return machine._replace(
        gpus=gpus,
        nvidia_driver=machine.nvidia_driver or answer.driver,
        gpus_hidden=machine.gpus_hidden or bool(answer.problem and not seen),
        problems=tuple(dict.fromkeys(filter(None, (*machine.problems, answer.problem)))),
    )

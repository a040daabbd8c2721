"""GPUs by PCI id and by name."""

from __future__ import annotations

import re
from functools import cache

from hatch_torch.catalog import rows
from hatch_torch.machine import Gpu
from hatch_torch.versions import Release, release

VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
BRANDS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel", "apple": "Apple"}
AMD_INTEGRATED = re.compile(r"gfx(90[29c]|1013|103[3567]|1103|115.)")


@cache
def _by_id() -> dict[str, list[str]]:
    return {row[0]: row for row in rows("pci")}


def identify(pci_id: str) -> Gpu | None:
    """The GPU with this 'vendor:device' id; None for a vendor that torch has no backend for."""
    vendor = VENDORS.get(pci_id[:4])
    if vendor is None:
        return None
    if row := _by_id().get(pci_id):
        return Gpu(vendor, row[3], pci_id, row[1].strip("-") or None, row[2] == "integrated")
    return Gpu(vendor, f"{BRANDS[vendor]} GPU {pci_id}", pci_id, None, vendor == "intel")


def completed(gpu: Gpu) -> Gpu:
    """Fill in an architecture that a Machine file left out."""
    known = identify(gpu.pci_id) if gpu.pci_id and not gpu.arch else None
    return gpu._replace(arch=known.arch) if known and known.vendor == gpu.vendor else gpu


def xpu_since(gpu: Gpu, system: str) -> Release | None:
    """The first torch whose xpu build supports an Intel GPU."""
    for device, family, since, _ in rows("intel"):
        if gpu.pci_id == f"8086:{device}":
            return None if family == "pvc" and system != "linux" else release(since) or None
    # An id newer than the table: Intel keeps the Arc name for the GPUs that it supports.
    return (2, 10) if re.search(r"\barc\b", gpu.name, re.IGNORECASE) else None


def search(name: str) -> list[Gpu]:
    """The cards that best match a name as typed: 'rtx3090', 'RX 6700 XT'."""

    def words(text: str) -> list[str]:
        found = re.findall(r"[a-z]+|\d+", text.lower())
        return [word for word in found if word not in {*BRANDS, "geforce", "radeon", "tesla"}]

    wanted = words(name)
    scored = []
    for pci_id, _, _, title in rows("pci") if wanted else ():
        have = words(title)
        rest = iter(have)
        if all(word in rest for word in wanted) and (gpu := identify(pci_id)):
            adjacent = f" {' '.join(wanted)} " in f" {' '.join(have)} "
            scored.append(((not adjacent, have != wanted), gpu))
    if not scored and any(word.isdigit() for word in wanted[:-1]):  # '4060 Laptop GPU', 'A10 24GB'
        return search(" ".join(wanted[:-1]))
    best = min((score for score, _ in scored), default=None)
    return [gpu for score, gpu in scored if score == best]

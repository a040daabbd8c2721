"""Linux's PCI devices. Each of vendor, device and class is a file such as `0x10de`."""

from __future__ import annotations

import re
from typing import NamedTuple

from hatch_torch.catalog.gpus import identify
from hatch_torch.machine import Gpu
from hatch_torch.probe.system import System

ROOT = "/sys/bus/pci/devices"


class Card(NamedTuple):
    gpu: Gpu
    driver: str | None


def cards(system: System) -> list[Card]:
    found = []
    for address in system.listdir(ROOT):

        def field(name: str, address: str = address) -> str:
            text = system.read(f"{ROOT}/{address}/{name}") or ""
            return text.strip().lower().removeprefix("0x")

        kind = field("class")
        # AMD's MI300 is an accelerator, not a display. So are Intel's NPUs, which are no GPUs.
        if not (kind.startswith("03") or (kind.startswith("12") and field("vendor") == "1002")):
            continue
        pci_id = f"{field('vendor')}:{field('device')}"
        if re.fullmatch("[0-9a-f]{4}:[0-9a-f]{4}", pci_id) and (gpu := identify(pci_id)):
            found.append(Card(gpu, system.link_name(f"{ROOT}/{address}/driver")))
    return found

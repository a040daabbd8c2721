"""`detect`."""

from __future__ import annotations

from argparse import Namespace

from hatch_torch import api
from hatch_torch.cli.common import print_json, print_section
from hatch_torch.model.machine import Machine, inventory


def print_hardware(machine: Machine) -> None:
    gpus = inventory(machine)
    if machine.gpus_hidden:
        gpus.append("signs of GPUs that cannot be seen from here")
    print_section("Found", [str(machine), *(gpus or ["no GPU"])])


def detect(args: Namespace) -> int:
    machine = api.detect()
    if args.json:
        print_json(machine.to_json())
    else:
        print_hardware(machine)
        print_section("Problems", machine.problems)
    return 0

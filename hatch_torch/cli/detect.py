"""The `detect` command, which prints this machine's hardware."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import Any

from hatch_torch import api
from hatch_torch.base import files
from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.cli.common import print_json, print_section
from hatch_torch.model.machine import Machine, inventory
from hatch_torch.probe import probe
from hatch_torch.probe.system import System

_CAPTURE_HEADER = """\
# What hatch-torch's probes read on one machine. To make it a test, correct [expect], which holds
# what they made of it, and put the file in fixtures/systems/.
"""


def print_hardware(machine: Machine) -> None:
    """Print the machine and its GPUs under the title "Found"."""
    gpus = inventory(machine)
    if machine.gpus_hidden:
        gpus.append("signs of GPUs that cannot be seen from here")
    print_section("Found", [str(machine), *(gpus or ["no GPU"])])


def capture(path: str) -> Machine:
    """Probe this machine, save what the probes read in `path`, and return the machine.

    It always probes, even where a machine file is named.
    """
    import tomlkit

    from hatch_torch.probe.capture import Recorder

    if not path or (os.path.exists(path) and not os.path.isfile(path)):
        raise HatchTorchError(
            f"Cannot save the capture as {path!r}. Name a file, such as gpu.toml."
        )
    recorder = Recorder(System())
    machine = probe(recorder)
    expect = {**_expectation(machine), "tools": len(recorder.tools)}
    files.write(path, _CAPTURE_HEADER + tomlkit.dumps({**recorder.recording(), "expect": expect}))
    print(f"Saved what the probes read in {path}.", file=sys.stderr)
    return machine


def _expectation(machine: Machine) -> dict[str, Any]:
    """Return a capture's [expect] table: what the probes found, and the device chosen for it."""
    from hatch_torch.project.settings import Settings
    from hatch_torch.resolve.requirements import Requirements
    from hatch_torch.resolve.resolver import Resolver

    found = {
        "driver": machine.nvidia_driver,
        "os_version": machine.os_version,
        "wsl": machine.wsl,
        "hidden": machine.gpus_hidden,
        "problem": " ".join(machine.problems),
    }
    defaults = Settings(offline=True)
    try:
        resolution = Resolver.of(defaults).resolve(Requirements.of(defaults), machine)
        found["device"] = resolution.choice.device
    except Refusal as refusal:
        found["refusal"] = str(refusal)
    gpus = [gpu.arch or gpu.vendor for gpu in machine.gpus]
    return {"gpus": gpus} | {key: value for key, value in found.items() if value}


def detect(args: Namespace) -> int:
    """Print the hardware and its problems. With `--capture`, also save what the probes read."""
    machine = api.detect() if args.capture is None else capture(args.capture)
    if args.json:
        print_json(machine.to_json())
    else:
        print_hardware(machine)
        print_section("Problems", machine.problems)
    return 0

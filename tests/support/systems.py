"""The probes' seam, answering from a tree under fixtures/systems/."""

import json
import re

import pytest

import hatch_torch
from hatch_torch.base.files import read_toml
from hatch_torch.model import machine_file
from hatch_torch.probe import probe
from hatch_torch.probe.system import Outcome, System
from support.tools import ROOT

FOLDER = ROOT / "fixtures" / "systems"
NAMES = sorted(path.stem for path in FOLDER.glob("*.toml"))


class RecordedSystem(System):
    def __init__(self, data):
        self.data = data
        self.os, self.arch = data.get("os", "linux"), data.get("arch", "x86_64")
        self.python = data.get("python", "3.12")
        self.env = {"PATH": "/usr/bin", **data.get("env", {})}
        self.files, self.links = dict(data.get("files", {})), dict(data.get("links", {}))
        for address, line in data.get("pci", {}).items():
            *fields, driver = line.split()
            for name, value in zip(("class", "vendor", "device"), fields, strict=True):
                self.files[f"/sys/bus/pci/devices/{address}/{name}"] = f"{value}\n"
            if driver != "-":
                self.links[f"/sys/bus/pci/devices/{address}/driver"] = driver
        self.called = []

    @classmethod
    def named(cls, name, **changes):
        return cls({**read_toml(FOLDER / f"{name}.toml"), **changes})

    def read(self, path):
        return self.files.get(path) if self.may_use(path) else None

    def listdir(self, path):
        inside = (name for name in (*self.files, *self.links) if name.startswith(f"{path}/"))
        return sorted({name[len(path) + 1 :].partition("/")[0] for name in inside})

    def exists(self, path):
        return path in self.files or path in self.links or bool(self.listdir(path))

    def may_use(self, path):
        return path not in self.data.get("denied", ())

    def link_name(self, path):
        return self.links.get(path)

    def glibc(self):
        return self.data.get("libc", "glibc 2.35") or None

    def sysctl(self, name):
        return self.data.get("sysctl", {}).get(name)

    def display_adapters(self):
        return self.data.get("adapters")

    def nvml(self):
        return self.run(["nvml"])

    def run(self, command, share=1):
        """The first recorded answer whose words are all in the command. No status means a hang."""
        line = " ".join(command)
        self.called.append(line)
        for tool in self.data.get("tools", ()):
            if all(word in line for word in tool["when"].split()):
                return Outcome(tool.get("status"), tool.get("output", ""))
        assert line == "nvml", f"no recorded answer for {line}"
        return Outcome(12, "NVML: NVML Shared Library Not Found")


def check_expectation(recorded):
    expect, machine = recorded.data["expect"], probe(recorded)
    assert [gpu.arch or gpu.vendor for gpu in machine.gpus] == expect["gpus"]
    assert machine.nvidia_driver == expect.get("driver")
    assert machine.os_version == expect.get("os_version")
    assert (machine.gpus_hidden, machine.wsl) == (expect.get("hidden", False), "wsl" in expect)
    assert bool(machine.problems) == ("problem" in expect)
    assert expect.get("problem", "") in " ".join(machine.problems)
    assert len(recorded.called) == expect["tools"]
    assert machine_file.from_json(json.loads(json.dumps(machine.to_json()))) == machine
    if "refusal" in expect:
        with pytest.raises(hatch_torch.HatchTorchError, match=re.escape(expect["refusal"])):
            hatch_torch.choose(machine, offline=True)
    else:
        choice = hatch_torch.choose(machine, offline=True)
        assert choice.device == expect["device"]
        assert choice.backend.startswith(expect.get("backend", ""))
        assert set(machine.problems) <= set(choice.warnings)
        unsure = machine.gpus_hidden or (choice.device == "cuda" and not machine.nvidia_driver)
        assert choice.warnings or not unsure

"""`detect --capture`: the file is a fixture that gives the same Machine, and names nobody."""

import json
import os
from pathlib import Path

import pytest

from hatch_torch.base.files import read_toml
from hatch_torch.model.machine_file import from_json
from hatch_torch.probe import probe
from support.systems import NAMES, RecordedSystem, check_expectation


@pytest.fixture
def captured(cli, monkeypatch):
    def captured(system):
        monkeypatch.setattr("hatch_torch.cli.detect.System", lambda: system)
        status, printed = cli("detect", "--capture", "my machine.toml", "--json", machine="arc")
        replayed = RecordedSystem(read_toml("my machine.toml"))
        assert (status, from_json(json.loads(printed.out))) == (0, probe(system))
        assert probe(replayed) == probe(system)
        check_expectation(RecordedSystem(replayed.data))
        return Path("my machine.toml").read_text()

    return captured


@pytest.mark.parametrize("name", NAMES)
def test_a_capture_is_a_fixture(captured, name):
    assert "format = 1" in captured(RecordedSystem.named(name))


UUID = "GPU-5ec2e700-0000-0000-0000-000000000000"
PRIVATE = {
    "container-one-of-two-cards": {
        "env": {
            "NVIDIA_VISIBLE_DEVICES": UUID,
            "KUBERNETES_SERVICE_HOST": "secret",
            "LD_LIBRARY_PATH": "/home/secret/lib:/home/secret/compat",
            "USER": "secret",
        },
        "links": {"/home/secret/compat/libcuda.so.1": "libcuda.so.590.48.01"},
        "files": {
            "/proc/sys/kernel/osrelease": "6.8.0-secret\n",
            "/sys/module/nvidia/version": "",
            "/proc/driver/nvidia/version": "NVRM version: Module  580.95.05  (me@secret)\nsecret",
            "/proc/driver/nvidia/gpus/0000:02:00.0/information": f"UUID: {UUID}\nDevice Minor: 1",
        },
    },
    "no-gpu": {
        "env": {"SLURM_CONF": "/secret/slurm.conf", "PATH": "/home/secret/bin"},
        "files": {
            "/secret/slurm.conf": "NodeName=secret Gres=gpu:4\n",
            "/home/secret/bin/nvidia-smi": "",
        },
        "tools": [
            {"when": "nvml", "status": 1, "output": 'File "/home/secret/x.py", line 1, in f\n'},
            {"when": "nvidia-smi", "status": 15, "output": f"Failed to open {UUID}\nat secret\n"},
        ],
    },
    "slurm-login": {"files": {"/etc/slurm/slurm.conf": "NodeName=secret Gres=gpu:4\n"}},
    "mi300x": {"files": {"/sys/class/kfd/kfd/topology/nodes/2/properties": "unique_id secret\n"}},
    "windows-laptop": {"adapters": [{"PNPDeviceID": "PCI\\VEN_1002&DEV_744C\\4&secret&0"}]},
    "wsl2-amd": {
        "tools": [
            {"when": "powershell", "status": 0, "output": '{"PNPDeviceID": "SWD\\\\secret"}'},
        ]
    },
}


@pytest.mark.parametrize("name", PRIVATE)
def test_nothing_private_is_kept(captured, name):
    changes = PRIVATE[name]
    files = {**RecordedSystem.named(name).data.get("files", {}), **changes.get("files", {})}
    text = captured(RecordedSystem.named(name, **{**changes, "files": files}))
    assert "secret" not in text
    assert "5ec2e700" not in text


@pytest.mark.parametrize("place", [".", "", "pipe"])
def test_only_a_plain_file_is_written(cli, place):
    os.mkfifo("pipe")
    status, printed = cli("detect", "--capture", place)
    assert (status, printed.out) == (1, "")
    assert "Name a file" in printed.err

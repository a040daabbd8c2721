"""The hook and the commands on an aarch64 Python. uv itself is this machine's."""

import json

from support.qemu import ARM_PYTHON
from support.sandbox import PYTHON


def test_a_gh200_and_then_a_jetson(arm):
    box = arm("gh200").project(["torch", "torchvision"], init=None)
    box.replace(f'">={PYTHON}"', f'">={ARM_PYTHON}"')
    box.ht("init", "--offline")
    box.uv("sync")
    assert "+cu13" in box.torch
    assert box.installed["torchvision"].endswith(box.torch.partition("+")[2])
    (wheel,) = box.root.glob(".venv/lib/*/site-packages/torch-*/WHEEL")
    assert "aarch64" in wheel.read_text()
    machine = box.record["machine"]
    assert (machine["arch"], machine["libc"]) == ("aarch64", "glibc 2.28")
    assert [gpu["arch"] for gpu in machine["gpus"]] == ["9.0"]
    box.assert_idle(["sync", "--locked"])
    assert box.verify("--static", "--require", "cuda")["kernels"]["status"] == "pass"

    arm("jetson-orin")
    found = json.loads(box.run(".venv/bin/hatch-torch", "detect", "--json").stdout)
    assert (found["jetson_l4t"], found["gpus"][0]["name"]) == ("36.4", "Jetson Orin")
    assert "JetPack 6" in box.uv_pip("install", ".", "--no-sources", status=None).output

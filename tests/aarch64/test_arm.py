"""Both layouts and the commands on an aarch64 Python. uv itself is this machine's."""

import json

from support.qemu import ARM_PYTHON
from support.sandbox import PYTHON


def adopted(box, *options):
    box.project(["torch", "torchvision"], init=None)
    box.replace(f'">={PYTHON}"', f'">={ARM_PYTHON}"')
    box.ht("init", *options)
    return box


def test_a_gh200(arm):
    box = adopted(arm("gh200"))
    box.uv("sync")
    assert "+cu13" in box.torch
    assert box.installed["torchvision"].endswith(box.torch.partition("+")[2])
    (wheel,) = box.root.glob(".venv/torch-auto/torch-*/lib/*/site-packages/torch-*/WHEEL")
    assert "aarch64" in wheel.read_text()
    machine = box.record["machine"]
    assert (machine["arch"], machine["libc"]) == ("aarch64", "glibc 2.28")
    assert [gpu["arch"] for gpu in machine["gpus"]] == ["9.0"]
    box.assert_idle(["sync", "--locked"])
    assert box.verify("--static", "--require", "cuda")["kernels"]["status"] == "pass"


def test_a_jetson_is_refused_and_the_way_out_works(arm):
    box = adopted(arm("jetson-orin"), "--hook-only", "--offline")
    refusal = box.uv("sync", status=None).output
    assert "JetPack 6" in refusal
    assert "HATCH_TORCH_BACKEND=cpu" in refusal
    box.uv("sync", HATCH_TORCH_BACKEND="cpu")
    assert box.torch.endswith("+cpu")
    found = json.loads(box.run(".venv/bin/hatch-torch", "detect", "--json").stdout)
    assert (found["jetson_l4t"], found["gpus"][0]["name"]) == ("36.4", "Jetson Orin")

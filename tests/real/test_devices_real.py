"""Each device on its own: real CPU torch does the work of pretended GPUs."""

import json

import pytest

from support import tools
from support.reports import alarms, check_with_the_tool

RTX_3090 = {"name": "NVIDIA GeForce RTX 3090", "arch": "8.6"}
RX_7900 = {"name": "Radeon RX 7900 XTX", "arch": "gfx1100"}
RYZEN = {"name": "AMD Radeon Graphics", "arch": "gfx1036"}
VERSIONS = {
    "rtx3090": "__version__ = '2.13.0a0+8145d63.nv26.07'\ncuda = '12.6'\n",
    "rx7900": "__version__ = '2.13.0+rocm7.2'\nhip = '7.2.0'\n",
}


@pytest.fixture
def check_on(box, site):
    def check_on(machine, gpus, *arguments, **options):
        site.append("torch/version.py", VERSIONS[machine])
        site.append("torch/__init__.py", (tools.ROOT / "tests/support/pretend_gpu.py").read_text())
        return check_with_the_tool(box.on(machine), *arguments, PRETEND=json.dumps(gpus), **options)

    return check_on


def test_a_vendors_build_passes_on_every_device_though_tf32_would_round(check_on):
    """Nor does a gradient with stride 0 fail it, or a second GPU in MIG mode."""
    old_card = {"name": "GTX 1080", "arch": "6.1", "fault": "no", "only_in": "bfloat16"}
    gpus = [RTX_3090, old_card, {**RTX_3090, "in_mig": True}]
    checks = check_on("rtx3090", gpus, "--require", "cuda")
    assert (alarms(checks), "compute:cuda:2" in checks) == ({}, False)
    assert "vendor CUDA build" in checks["build"]["detail"]
    assert checks["compute:cuda:0"]["detail"].endswith("in float16 and bfloat16.")
    assert checks["compute:cuda:1"]["detail"].endswith("in float16.")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("wrong", "fail", "wrong numbers"),
        ("abort", "fail", "SIGABRT"),
        ("CUDA error: no kernel image is available for execution", "fail", "no code"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "warn", "exclusive"),
    ],
    ids=["wrong", "abort", "no kernel", "busy"],
)
def test_a_bad_first_device_does_not_hide_the_second(check_on, fault, status, words):
    gpus = [{**RTX_3090, "fault": fault}, RTX_3090]
    checks = check_on("rtx3090", gpus, status=int(status == "fail"))
    assert alarms(checks) == {"compute:cuda:0": status}
    assert words in checks["compute:cuda:0"]["detail"]
    assert checks["compute:cuda:1"]["status"] == "pass"


def test_a_second_cublas_that_breaks_only_half_precision(check_on):
    fault = "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasGemmEx`"
    gpus = [{**RTX_3090, "fault": fault, "only_in": "bfloat16"}]
    check = check_on("rtx3090", gpus, status=1)["compute:cuda:0"]
    assert "in bfloat16" in check["detail"]
    assert "another cuBLAS" in check["detail"]
    assert "image's CUDA toolkit" in check["fix"]


@pytest.mark.parametrize("spoils_all", [False, True])
def test_integrated_graphics_ahead_of_a_card(check_on, spoils_all):
    ryzen = {**RYZEN, "fault": "HIP error: invalid device function", "spoils_all": spoils_all}
    checks = check_on("rx7900", [ryzen, RX_7900])
    assert set(alarms(checks).values()) == {"warn"}
    assert "export HIP_VISIBLE_DEVICES=1`" in checks["compute:cuda:0"]["fix"]
    assert checks["compute:cuda:1"]["status"] == ("warn" if spoils_all else "pass")

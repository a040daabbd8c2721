"""verify-torch on real CUDA torch, over a stand-in driver."""

import pytest

from support import tools
from support.driver import BUSY, GTX_1080, OUT_OF_MEMORY, RTX_3090, Driver
from support.reports import alarms
from support.site import link


def add(box, *requirements):
    (folder,) = box.root.glob(".venv/lib/*/site-packages")
    link([tools.unpacked("--no-deps", requirement) for requirement in requirements], folder)


def test_cuda_torch_with_its_companions_raises_no_alarm(cuda_box):
    add(cuda_box, "torchvision==0.29.2", "torchaudio==2.11.1", "torchcodec==1.0.0", "pillow")
    checks = Driver([RTX_3090]).install(cuda_box).verify("--require", "cuda")
    assert alarms(checks) == {}
    assert {"torchvision", "torchaudio", "torchcodec", "triton", "compute:cuda:0"} <= {*checks}


def test_extensions_for_another_cuda_and_another_release(cuda_box):
    add(cuda_box, "xformers==0.0.35", "torchvision==0.28.0", "pillow")
    checks = Driver([RTX_3090]).install(cuda_box).verify(status=1)
    assert alarms(checks) == {"torchvision": "fail", "xformers": "warn"}
    assert "built for CUDA 12, and torch 2.14.1+cu130 for CUDA 13" in checks["xformers"]["detail"]


@pytest.mark.parametrize(("error", "words"), [(OUT_OF_MEMORY, "no memory"), (BUSY, "exclusive")])
def test_an_occupied_first_card_is_a_warning(cuda_box, error, words):
    checks = Driver([RTX_3090.but(cuda_error=error), RTX_3090]).install(cuda_box).verify()
    assert alarms(checks) == {"compute:cuda:0": "warn"}
    assert words in checks["compute:cuda:0"]["detail"]
    assert checks["compute:cuda:1"]["status"] == "pass"


def test_a_masked_card_that_the_build_has_no_code_for(cuda_box):
    checks = Driver([GTX_1080, RTX_3090]).install(cuda_box).verify(CUDA_VISIBLE_DEVICES="1")
    assert alarms(checks) == {"kernels": "warn"}
    assert "RTX 3090" in checks["compute:cuda:0"]["detail"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"has_pci_view": False, "nvml_fault": 18, "cuda_fault": 803}, "Error 803"),
        ({"cuda_fault": "crash"}, "driver crashes"),
        ({"cuda_fault": 304}, "refused a call"),
    ],
    ids=["803 with no PCI view", "crash", "304"],
)
def test_a_driver_that_does_not_start_is_blamed(cuda_box, faults, words):
    checks = Driver([RTX_3090], **faults).install(cuda_box).verify(status=1)
    (failure,) = [check for check in checks.values() if check["status"] == "fail"]
    assert words in failure["detail"]
    assert "--fix" not in failure["fix"]

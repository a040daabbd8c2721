"""verify-torch on real CUDA torch, which words each error of the stand-in driver by itself."""

import pytest

from support.driver import GTX_1080, RTX_3090, Driver

# The driver; then the first check that fails, torch's own words, and a part of the advice.
FAULTS = {
    "old driver": (Driver([RTX_3090], cuda=12040), "compute:cuda", "too old", "Update the driver"),
    "no device": (Driver([], other_cards=[RTX_3090]), "compute:cuda", "No CUDA GPUs", "given"),
    "fabric": (Driver([RTX_3090], cuda_fault=802), "compute:cuda", "Error 802", "fabricmanager"),
    "suspend": (Driver([RTX_3090], cuda_fault=999), "compute:cuda", "unknown error", "nvidia_uvm"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_driver(cuda_box, fault):
    driver, name, words, advice = FAULTS[fault]
    checks = driver.install(cuda_box).verify(status=1)
    first = next(check for check in checks.values() if check["status"] == "fail")
    assert first["id"] == name, first
    assert words in first["detail"]
    assert advice in first["fix"]
    assert checks["compute:cpu"]["status"] == "pass"


def test_a_card_that_the_build_has_no_code_for(cuda_box):
    checks = Driver([GTX_1080]).install(cuda_box).verify(status=1)
    assert checks["kernels"]["status"] == checks["compute:cuda:0"]["status"] == "fail"
    assert "It has 75, 80, 86, 90, 100, 120." in checks["kernels"]["detail"]
    assert "cu126" in checks["kernels"]["fix"]


def test_a_container_is_not_judged_by_a_card_that_only_its_host_has(cuda_box):
    checks = Driver([RTX_3090], other_cards=[GTX_1080], container=True).install(cuda_box).verify()
    assert {checks[name]["status"] for name in ("kernels", "compute:cuda:0")} == {"pass"}
    assert "1080" not in checks["hardware"]["detail"]

"""The real probe and NVIDIA's own bindings on the stand-in driver, with no Machine file."""

import json

import pytest

from hatch_torch.base.files import read_toml
from support.driver import GTX_1080, H100, LOST, RTX_3090, RTX_5090, Card, Driver
from support.systems import RecordedSystem, check_expectation

UNKNOWN_CARD = Card("NVIDIA Prototype", "2ffe", "12.0")
NO_FILES = {"has_pci_view": False, "has_module_files": False}


def detected(box, driver, *arguments):
    return json.loads(driver.install(box).ht("detect", "--json", *arguments).stdout)


@pytest.mark.parametrize(
    ("driver", "capabilities"),
    [
        (Driver([GTX_1080, RTX_3090]), ["6.1", "8.6"]),
        (Driver([UNKNOWN_CARD]), ["12.0"]),
        (Driver([H100], **NO_FILES), ["9.0"]),
        (Driver([H100.but(nvml_error=LOST), RTX_3090], **NO_FILES), ["8.6"]),
        (Driver([GTX_1080], other_cards=[RTX_5090], has_module_files=False), ["6.1"]),
    ],
    ids=["two cards", "a new card", "no files", "one card lost", "only NVML knows which"],
)
def test_the_cards_and_their_capture(box, driver, capabilities):
    machine = detected(box, driver, "--capture", "capture.toml")
    assert [gpu["arch"] for gpu in machine["gpus"]] == capabilities
    assert machine["nvidia_driver"] == driver.version
    assert "5ca1ab1e" not in box.read("capture.toml")  # of each card's UUID
    check_expectation(RecordedSystem(read_toml(box.root / "capture.toml")))


@pytest.mark.parametrize("fault", [18, "crash"])
def test_a_broken_driver_never_means_no_gpu(box, fault):
    machine = detected(box, Driver([H100], nvml_fault=fault, **NO_FILES))
    assert machine["gpus_hidden"]
    assert machine["problems"]


def test_a_container_gets_the_build_for_the_card_that_it_was_given(box):
    box.project(init=["--hook-only"])
    Driver([GTX_1080], other_cards=[RTX_5090], container=True).install(box).uv("sync")
    assert box.torch.endswith("+cu126")
    assert [gpu["arch"] for gpu in box.record["machine"]["gpus"]] == ["6.1"]

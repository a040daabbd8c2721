"""The commands that need no project, through the real probe."""

import json

import pytest

from hatch_torch.base.files import read_toml
from support import driver, wine
from support.systems import RecordedSystem, check_expectation
from support.wine import OF_UNIX

UNKNOWN_CARD = r"PCI\VEN_10DE&DEV_2FFE\1"


def found(windows, *arguments):
    return json.loads(windows.ht("detect", "--json", *arguments).stdout)


def test_an_adapter_and_its_capture(windows):
    machine = found(windows, "--capture", "capture é.toml")
    assert (machine["os"], machine["nvidia_driver"]) == ("windows", "560.94")
    assert [gpu["arch"] for gpu in machine["gpus"]] == ["8.6"]
    check_expectation(RecordedSystem(read_toml(windows.root / "capture é.toml")))


@pytest.mark.parametrize("adapters", [[wine.HYPER_V], ["fail"]], ids=["hyper-v", "unlisted"])
def test_a_card_that_only_nvml_sees(windows, adapters):
    windows.with_adapters(*adapters, nvml=driver.Driver([driver.H100], version="581.57"))
    machine = found(windows)
    assert [gpu["arch"] for gpu in machine["gpus"]] == ["9.0"]
    assert "problems" not in machine


def test_no_gpu(windows):
    machine = found(windows.with_adapters(wine.HYPER_V))
    assert (machine["gpus"], machine.get("problems"), machine["gpus_hidden"]) == ([], None, False)


@pytest.mark.parametrize("fault", [4, 9, 18])
def test_advice_on_a_driver_is_for_windows(windows, fault):
    windows.with_adapters(UNKNOWN_CARD, nvml=driver.Driver([], nvml_fault=fault))
    (problem,) = found(windows)["problems"]
    assert "Windows" in problem
    assert not OF_UNIX.search(problem)


def test_env_suits_the_shell(windows):
    windows.on("rx6700")  # its build needs a variable
    assert windows.ht("env").stdout == "$env:HSA_OVERRIDE_GFX_VERSION = '10.3.0'\n"
    assert windows.ht("env", MSYSTEM="MINGW64").raw == b"export HSA_OVERRIDE_GFX_VERSION=10.3.0\n"


def test_the_lookups(windows):
    assert "2.14.1+cu126" in windows.ht("explain").stdout
    assert "windows-x86_64" in windows.ht("builds", "--gpu", "8.6", "--offline").stdout
    libtorch = windows.ht("libtorch").stdout
    assert "libtorch-win-shared-with-deps-2.14.1%2Bcu126.zip" in libtorch
    assert not OF_UNIX.search(libtorch)

"""Reading locks that uv wrote."""

from pathlib import Path

import pytest

from hatch_torch import HatchTorchError
from hatch_torch.model.routes import Index, Slot
from hatch_torch.project.lock import Lock
from support.released import RELEASED

TEXT = (RELEASED / "hook" / "uv-lock.toml").read_text()
CU126 = Index("http://127.0.0.1:1001/cu126")


def read(text=TEXT):
    Path("uv.lock").write_text(text)
    return Lock(Path("uv.lock"))


def test_each_platform_and_python_has_its_route():
    routes = read().routes(range(10, 13))
    ours = routes[Slot("linux-x86_64", 11)]
    assert [package.name for package in ours] == [
        "torch",
        "torchaudio",
        "torchcodec",
        "torchvision",
    ]
    assert (ours.torch.spec, ours.torch.index) == (">=2.6.0", CU126)
    assert routes[Slot("linux-aarch64", 10)] != routes[Slot("linux-aarch64", 11)]
    assert routes[Slot("linux-aarch64", 11)] == routes[Slot("linux-aarch64", 12)]
    assert Slot("macos-aarch64", 11) not in routes


def test_each_platform_and_python_has_its_version():
    lock = read()
    torch = lock.find("torch", Slot("linux-x86_64", 11), CU126)
    assert (torch.public, torch.backend) == ("2.14.1", "cu126")
    assert all(len(file.sha256) == 64 for file in torch.files) and torch.files
    assert lock.find("torch", Slot("linux-aarch64", 12)).version == "2.16.0+cpu"
    assert lock.find("torch", Slot("macos-aarch64", 12)).backend is None
    assert lock.find("torch", Slot("macos-aarch64", 12), CU126) is None


def test_a_package_that_is_only_routed_is_not_needed():
    assert (read().is_needed("torchaudio"), read().is_needed("torchcodec")) == (True, False)


def test_a_merge_conflict_reads_as_no_lock():
    lock = read(TEXT.replace("[[package]]", "<<<<<<< HEAD\n[[package]]", 1))
    assert (lock.routes_version, lock.routes(range(10, 13))) == (None, {})


def test_a_newer_format_is_refused():
    with pytest.raises(HatchTorchError, match="newer hatch-torch"):
        read(TEXT.replace('version = "1+p', 'version = "9+p'))

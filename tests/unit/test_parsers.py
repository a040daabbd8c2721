"""Machine files, settings, versions and stored formats: clean, as people save them, and damaged."""

import json
import random
from itertools import islice
from pathlib import Path

import pytest

from hatch_torch import HatchTorchError
from hatch_torch.base import files
from hatch_torch.layouts.hook import hatchling_internals as shim
from hatch_torch.model import record
from hatch_torch.model.machine_file import read_machine
from hatch_torch.model.versions import allows, some_version
from hatch_torch.project import settings
from hatch_torch.project.remembered import read_use
from support.fuzz import mutations
from support.sandbox import machine_file

GTX = Path(machine_file("gtx1080"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"linux"', '" Linux"').replace("x86_64", "AMD64").encode(),
        lambda text: text.replace("nvidia", "NVIDIA").replace('"3.12"', '"3.12.4"').encode(),
    ],
)
def test_a_machine_file_as_people_save_it(saved):
    Path("m.json").write_bytes(saved(GTX.read_text()))
    assert read_machine("m.json") == read_machine(GTX)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "reads format 1"),
        ("nvidia_driver", "nvida_driver", "Did you mean 'nvidia_driver'"),
        ('"6.1"', "6.1", r"gpus\[0\].arch is 6.1"),
        ('"6.1"', '"gfx1100"', "no nvidia GPU has"),
        ("{", "", "not valid JSON"),
    ],
)
def test_a_malformed_machine_file_names_the_fault(old, new, words):
    Path("m.json").write_text(GTX.read_text().replace(old, new))
    with pytest.raises(HatchTorchError, match=words):
        read_machine("m.json")


def test_a_damaged_machine_file_is_explained_or_refused(cli, monkeypatch):
    monkeypatch.setenv("HATCH_TORCH_MACHINE", "m.json")
    statuses = []
    for data in islice(mutations(random.Random(1), GTX.read_bytes()), 300):
        Path("m.json").write_bytes(data)
        status, printed = cli("explain", "--offline")
        assert "Chosen" in printed.out if status == 0 else printed.err.startswith("hatch-torch: ")
        statuses.append(status)
    assert set(statuses) == {0, 1}


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@host/whl",
        "https://host/?token=hunter2",
        "https://me:hunter2/x@host",
        'http://h/"hunter2',
    ],
)
def test_a_bad_index_url_is_never_quoted(url):
    with pytest.raises(HatchTorchError) as error:
        settings.from_table({"index": url})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", ["file://C:/my wheels", "file:///C:\\my wheels\\"])
def test_a_folder_on_windows_as_people_write_it(url):
    assert settings.from_table({"index": url}).index_url == "file:///C:/my%20wheels"


def test_a_failed_write_loses_nothing(monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("file").write_text("mine")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(HatchTorchError, match="No space"):
        files.write("file", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "mine"}


def test_format_1_of_the_record_and_the_remembered_choice_opens():
    machine = json.loads(GTX.read_text())
    stored = {
        "format": 1,
        "machine": machine,
        "backend": "cu126",
        "torch": "2.14.1",
        "index": "pypi",
    }
    made = record.loads(json.dumps({**stored, "a later key": 1}))
    assert (made.backend, made.index_url, made.machine) == ("cu126", "pypi", read_machine(GTX))
    files.write(".torch/watch/use.json", json.dumps({"format": 1, "machine": machine}))
    assert read_use(".").machine == read_machine(GTX)
    files.write(".torch/watch/use.json", '{"format": 2}')
    with pytest.raises(HatchTorchError, match="hatch-torch use"):
        read_use(".")


def test_the_shim_stands_down_or_says_that_hatchling_moved(monkeypatch):
    import sys

    monkeypatch.setattr(shim, "_rejects_the_pair", lambda: False)
    assert shim.allow_appending(sys._getframe()) is None
    monkeypatch.setattr(shim, "_rejects_the_pair", lambda: True)
    with pytest.raises(HatchTorchError, match="changed internals"):
        shim.allow_appending(sys._getframe())


@pytest.mark.parametrize(
    ("spec", "possible"),
    [
        ("==0.0.28.post3", True),
        (">0.0.28.post2,<0.0.28.post10", True),
        (">=2.9.0rc1,<=2.9.0rc2", True),
        (">2.4,<2.4.1", True),
        ("==2.4.*,!=2.4.0", True),
        ("==0.0.28.post3,<0.0.28", False),
        (">=2.5,<2.5", False),
    ],
)
def test_whether_a_specifier_can_be_met(spec, possible):
    assert (some_version(spec) is not None) == possible


def test_a_specifier_that_some_version_meets_is_never_called_impossible():
    rng = random.Random(3)
    versions = [f"2.{a}.{b}{post}" for a in (3, 4) for b in (0, 1, 2) for post in ("", ".post2")]
    for _ in range(500):
        signs = rng.choices([">", ">=", "<", "<=", "==", "!=", "~="], k=3)
        spec = ",".join(sign + rng.choice(versions) for sign in signs)
        assert some_version(spec) or not any(allows(spec, v) for v in versions), spec

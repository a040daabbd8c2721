"""What users stored with an earlier release opens whole."""

import json

import pytest

from hatch_torch.base.files import read_toml
from hatch_torch.model import record
from hatch_torch.model.machine_file import read_machine
from support.released import RELEASED, restore

each_layout = pytest.mark.parametrize("layout", ["hook", "selector", "shared-lock"])
# The lock names the wheel of hatch-torch that it was made with, and what that one needed.
OURSELVES = ["hatch-torch", "nvidia-ml-py", "packaging", "tomli", "tomlkit", "truststore"]
TAKE_TODAYS = [f"--upgrade-package={name}" for name in OURSELVES]


def the_rest_of_the_lock(box):
    """Without the edges, whose markers uv may spell anew."""
    packages = read_toml(box.root / "uv.lock")["package"]
    keys = ("name", "version", "source", "wheels", "metadata")
    return [[p.get(key) for key in keys] for p in packages if p["name"] not in OURSELVES]


@each_layout
def test_a_released_project_syncs_with_the_same_torch_and_the_same_lock(box, layout):
    del box.env["HATCH_TORCH_MACHINE"]  # what `use` was told must count
    restore(box, layout)
    before, files = the_rest_of_the_lock(box), box.files()
    box.uv("lock", *TAKE_TODAYS)
    assert the_rest_of_the_lock(box) == before
    box.ht("sync", "--locked")
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")
    assert {**box.files(), "uv.lock": files["uv.lock"]} == files
    assert box.verify("--static")["kernels"]["status"] == "pass"
    assert json.loads(box.ht("explain", "--json").stdout)["backend"] == "cu126"


@each_layout
def test_a_released_project_is_restored_byte_for_byte(box, layout):
    restore(box, layout).ht("remove")
    assert box.read() == (RELEASED / "before-init.toml").read_text()
    assert sorted(path.name for path in box.root.iterdir()) == ["pyproject.toml", "src", "uv.lock"]


@each_layout
def test_a_released_project_that_was_edited_since_is_still_removed(box, layout):
    restore(box, layout).write("pyproject.toml", f"# an edit\n{box.read()}")
    box.ht("remove")
    assert read_toml(box.root / "pyproject.toml") == read_toml(RELEASED / "before-init.toml")


def test_a_released_checkouts_memory_is_understood(box):
    """Its reasons are kept only if its route and its machine are recognised."""
    restore(box, "hook")
    last = json.loads(box.read(".torch/last.json"))
    python = box.run("python", "-V").stdout.split()[1].rpartition(".")[0]
    last["machine"] = last["machine"].replace("python='3.11'", f"python='{python}'")
    box.write(".torch/last.json", json.dumps(last))
    box.on("gtx1080").uv("sync", *TAKE_TODAYS)
    assert box.record["reasons"] == last["reasons"]


def test_a_released_record():
    text = (RELEASED / "record.json").read_text()
    assert json.loads(text).items() <= json.loads(record.loads(text).dumps()).items()


@pytest.mark.parametrize("path", sorted(RELEASED.glob("machines/*")), ids=lambda path: path.stem)
def test_a_released_machine_file(path):
    assert json.loads(json.dumps(read_machine(path).to_json())) == json.loads(path.read_text())

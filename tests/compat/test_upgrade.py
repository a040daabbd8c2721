"""Projects in the layouts that earlier releases wrote."""

import json

import pytest

from hatch_torch.base.files import read_toml
from support.released import RELEASED, restore

PROJECTS = sorted(f"{p.parts[-3]}/{p.parts[-2]}" for p in RELEASED.glob("*/*/uv-lock.toml"))
each_project = pytest.mark.parametrize("project", PROJECTS)
# `use` was told cu126, or of a card that needs it.
LOCKED = {
    "5ee00be": {"torch": "2.14.1+cu126", "torchvision": "0.29.2+cu126"},
    "0f12387": {"torch": "2.10.0+cu126", "torchvision": "0.25.0+cu126", "numpy": "1.26.4"},
}


def locked(project):
    return LOCKED[project.partition("/")[0]]


def before_init(project):
    return (RELEASED / project).with_name("before-init.toml")


def assert_restored(box, project):
    assert box.read() == before_init(project).read_text()
    assert sorted(path.name for path in box.root.iterdir()) == ["pyproject.toml", "src", "uv.lock"]


@each_project
def test_init_upgrades_it_and_keeps_the_releases_and_what_use_was_told(box, project):
    del box.env["HATCH_TORCH_MACHINE"]  # which would beat `use`
    restore(box, project).ht("init")
    assert read_toml(box.root / "pyproject.toml")["tool"]["hatch-torch"]["format"] == 3
    assert not (box.root / "torch-selector").exists()
    box.uv("sync", "--locked")
    assert locked(project).items() <= box.installed.items()
    assert json.loads(box.ht("explain", "--json").stdout)["backend"] == "cu126"
    assert "hatch-torch" not in box.read("uv.lock").split('"')
    box.forget_environment()
    box.ht("remove")
    assert_restored(box, project)


def test_an_upgrade_to_the_hook_alone_keeps_the_releases(box):
    restore(box, "0f12387/hook").ht("init", "--hook-only")
    box.uv("sync", "--locked")
    assert locked("0f12387").items() <= box.installed.items()
    assert "hatch-torch-backend" not in box.read() + box.read("uv.lock")


@each_project
def test_an_upgrade_keeps_the_settings(box, project):
    restore(box, project)
    if "shared-lock" in project:
        box.replace("\nformat = ", '\nno-gpu = "error"\nformat = ')
    else:
        table = "[tool.hatch.metadata.hooks.torch]\n"
        name = "torch-selector/pyproject.toml" if "selector" in project else "pyproject.toml"
        box.replace(table, f'{table}no-gpu = "error"\n', name)
    box.ht("init", "--offline")
    assert read_toml(box.root / "pyproject.toml")["tool"]["hatch-torch"]["no-gpu"] == "error"


def test_an_upgrade_keeps_the_users_own_lines_in_our_places(box):
    selector = restore(box, "0f12387/selector")
    selector.replace("dependencies = []", 'dependencies = ["six"]', "torch-selector/pyproject.toml")
    shared = restore(box.elsewhere("shared"), "0f12387/shared-lock")
    shared.replace("hatch-torch = [\n", 'hatch-torch = [\n    "six",\n')
    for project in (selector, shared):
        project.ht("init")
        project.uv("sync", "--locked")
        assert "six" in project.installed


@each_project
def test_remove_restores_it_byte_for_byte(box, project):
    restore(box, project).ht("remove")
    assert_restored(box, project)


@each_project
def test_remove_takes_ours_out_of_one_that_was_edited_since(box, project):
    restore(box, project).write("pyproject.toml", f"# an edit\n{box.read()}")
    box.ht("remove")
    assert read_toml(box.root / "pyproject.toml") == read_toml(before_init(project))


@pytest.mark.main_job
@each_project
@pytest.mark.parametrize("has_a_lock", [True, False], ids=["locked", "no lock"])
def test_one_that_only_moves_its_pin_stops_or_gets_the_right_torch(box, project, has_a_lock):
    del box.env["HATCH_TORCH_MACHINE"]
    restore(box, project)
    box.default.pages["newer"] = box.default.pages["own"]
    for path in box.root.rglob("pyproject.toml"):
        path.write_text(path.read_text().replace("/files/own/", "/files/newer/"))
    if not has_a_lock:
        (box.root / "uv.lock").unlink()
    if "hook" in project:
        box.uv("sync")
        assert box.torch == (locked(project)["torch"] if has_a_lock else "2.14.1+cu126")
        return
    said = box.uv("sync", status=None).stderr
    if project == "5ee00be/shared-lock":  # only our own command could ever sync that format
        said = box.ht("sync", status=1).stderr
    assert ("`hatch-torch init`" in said, box.torch) == (True, None), said


@pytest.mark.main_job
@pytest.mark.parametrize("needs", ['"torch"', '"needs-torch"'])
def test_format_2_still_stops_when_uv_locks_it_anew(box, needs):
    restore(box, "0f12387/shared-lock").replace('"torch>=2.4", "torchvision", "numpy"', needs)
    assert "`hatch-torch init`" in box.uv("sync", "--upgrade", status=None).stderr
    assert box.torch is None

"""What a project had before `init`, a change of layout or `remove`, it has afterwards."""

import os
from contextlib import closing

import pytest

from hatch_torch.base.files import read_toml
from support import dates
from support.layouts import both_layouts
from support.sandbox import HOOK_ONLY
from support.wheels import StandIn

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")


def index(box, name, path=None):
    url = f"{box.index.url}/{path or name}"
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true\n'


def routed_by_hand(box):
    source = """torch = { index = "cu128", marker = "sys_platform != 'darwin'" }"""
    return f"[tool.uv.sources]\n{source}\n{index(box, 'cu128')}"


@both_layouts
def test_the_locked_release_stays_and_can_still_be_upgraded(box, init):
    box.on("rtx5090").project(["torch>=2.8", "torchcodec"], init=None)
    box.uv("lock", "-P", "torch==2.10.0", "-P", "torchcodec==0.10.0")
    box.ht("init", *init)
    box.uv("lock")
    box.commit().clone("ci").uv("sync", "--locked")
    box.uv("sync")
    assert box.torch.startswith("2.10.0+cu1")
    assert {version.partition("+")[0] for version in box.locked()} == {"2.10.0"}
    assert {version[:4] for version in box.locked("torchcodec")} == {"0.10"}
    box.uv("sync", "--locked")
    box.assert_idle(["sync"])
    box.ht("sync", "--upgrade-package", "torch", "--upgrade-package", "torchcodec")
    assert not box.torch.startswith("2.10.0")


@pytest.mark.old_torch
def test_a_locked_release_that_does_not_run_here_gives_way(box):
    box.on("rtx5090").project(init=None).uv("lock", "-P", "torch==2.6.0")
    box.ht("init", *HOOK_ONLY)
    box.uv("sync")
    assert "+cu13" in box.torch


@pytest.mark.old_torch
def test_a_deleted_source_stays_the_first_choice_on_its_platforms(box):
    box.project(["torch==2.8.0"], routed_by_hand(box), init=[]).uv("sync")
    assert box.torch == "2.8.0+cpu"
    for machine in ("windows-rtx3090", "rtx5090"):
        assert "2.8.0+cu128" in box.on(machine).ht("explain").stdout


def test_another_packages_test_channel_is_left_alone(box):
    staging = 'name = "staging"\nurl = "https://download.pytorch.org/whl/test/cu128"\n'
    more = routed_by_hand(box).replace("torch = ", 'other = { index = "staging" }\ntorch = ')
    box.project(more=f"{more}[[tool.uv.index]]\n{staging}explicit = true\n", init=["--offline"])
    assert staging in box.read()
    assert 'other = { index = "staging" }' in box.read()


def test_an_override_that_drops_a_platform_still_does(box):
    override = """override-dependencies = ["torchcodec<0.10; platform_machine != 'aarch64'"]"""
    box.on("gtx1080").project(
        ["torch==2.9.1", "torchcodec"], f"[tool.uv]\n{override}\n", init=HOOK_ONLY
    )
    box.uv("sync")
    assert box.torch.startswith("2.9.1+cu12")
    assert box.installed["torchcodec"].startswith("0.9")
    box.uv("sync", "--locked", "--python-platform", "aarch64-manylinux_2_28")
    assert "torchcodec" not in box.installed


def test_the_advice_on_an_override_of_torch_works(box):
    box.project(["torch>=2.9", "pins-old-torch"], init=None)
    box.replace("[build-s", '[tool.uv]\noverride-dependencies = ["torch>=2.9"]\n[build-s')
    advice = box.ht("init", status=1).stderr.partition("meant for: ")[2].partition(".\n")[0]
    box.replace('["torch>=2.9"]', f"[{advice.replace('<package>', 'pins-old-torch')}]")
    box.on("gtx1080").ht("init")
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"


def test_a_vendors_triton_does_not_hide_what_pip_must_be_told(box):
    extra = '[project.optional-dependencies]\nxpu = ["torch>=2.9", "pytorch-triton-xpu"]\n'
    sources = 'torch = { index = "xpu", extra = "xpu" }\npytorch-triton-xpu = { index = "xpu" }\n'
    box.project(
        ["needs-torch"], f"{extra}[tool.uv.sources]\n{sources}{index(box, 'xpu')}", init=HOOK_ONLY
    )
    assert 'packages = ["torch"]' in box.read()


@both_layouts
def test_a_member_named_by_its_absolute_path(box, init):
    member = box.elsewhere("my project/lib").project(["torch==2.10.0"], backend="", init=None)
    member.replace('"demo"', '"lib"')
    box.project(more=f'[tool.uv.workspace]\nmembers = ["{member.root}"]\n', init=init).uv("sync")
    assert box.torch == "2.10.0+cpu"
    assert init != HOOK_ONLY or '"lib/pyproject.toml"' in box.read()


def test_layouts_follow_each_other_without_a_remove(box):
    before = box.project(more=routed_by_hand(box), init=None).files()
    del box.env["HATCH_TORCH_INDEX"]  # the project's own mirror must be carried along
    box.ht("init", *HOOK_ONLY)
    box.ht("use", "cu126")
    for layout in ("--shared-lock", "--hook-only", "--no-hook"):
        box.ht("init", layout)
        box.ht("sync")
        assert "+cu126" in box.torch, layout
        assert ("hooks.torch" in box.read()) == (layout != "--no-hook")
        assert (box.root / "torch-auto").exists() == (layout != "--hook-only")
    box.ht("remove")
    (box.root / "uv.lock").unlink()
    assert box.files() == before


def test_a_change_of_layout_keeps_the_settings(box):
    box.project(init=HOOK_ONLY).set(no_gpu="error")
    for layout in ("--shared-lock", "--hook-only"):
        box.ht("init", layout, "--offline")
        assert box.read().count('no-gpu = "error"') == 1
        assert "needs a GPU" in box.ht("explain", "--offline", status=1).stderr


@pytest.mark.parametrize("remembers", [True, False], ids=["here", "in a clone"])
def test_a_second_remove_finishes_the_first(box, remembers):
    before = box.project(backend="", init=None).files()
    box.ht("init")
    checkout = box if remembers else box.commit().clone("mate")
    checkout.write("pyproject.toml", before["pyproject.toml"])  # which `remove` writes first
    assert "Removed" in checkout.ht("remove").stdout
    assert checkout.files() == before
    assert not (checkout.root / "torch-auto").exists()


def test_remove_keeps_the_users_own_lines_in_our_group_and_the_locked_release(box):
    box.project(["torch==2.10.0"], init=[]).uv("add", "--group", "torch-auto", "six")
    box.replace("torch==2.10.0", "torch>=2.4")
    box.ht("remove")
    groups = read_toml(box.root / "pyproject.toml")["dependency-groups"]
    assert groups == {"torch-auto": ["six>=9.0"]}
    box.uv("sync", "--all-groups")
    assert (box.torch, box.installed["six"]) == ("2.10.0", "9.0")


@both_layouts
def test_environments_with_a_windows_only_wheel_still_lock(box, init):
    wheel = StandIn("directml", "1", "py3-none-win_amd64")
    box.write(f"../wheels/{wheel.filename}", wheel.content)
    systems = " or ".join(f"sys_platform == '{name}'" for name in ("win32", "darwin", "linux"))
    table = f'[tool.uv]\nfind-links = ["../wheels"]\nenvironments = ["{systems}"]\n'
    extra = '[project.optional-dependencies]\nwindows = ["directml"]\n'
    box.on("rtx3090").project(more=extra + table, init=None).uv("lock")
    said = box.ht("init", *init).stdout
    if init == HOOK_ONLY:  # its pins split the lock
        assert "tool.uv.environments then makes uv ask for a wheel" in said
        box.replace('"directml"', "\"directml; sys_platform == 'win32'\"")
    box.uv("sync")
    assert "+cu1" in box.torch
    assert box.locked("directml") == ["1"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can edit another user's file")
def test_init_and_remove_keep_a_files_owner_and_mode(box):
    path = box.project(init=None).root / "pyproject.toml"
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    for command in (["init", "--offline"], ["remove"]):
        before = path.read_text()
        box.ht(*command)
        status = path.stat()
        assert path.read_text() != before
        assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)


@both_layouts
def test_a_dry_run_of_sync_writes_nothing(box, init):
    box.project(init=init).uv("sync")
    box.on("gtx1080").replace('"torch>=2.4"', '"torch>=2.4", "six"')
    before = (box.files(), box.installed)
    assert "six" in box.ht("sync", "--dry-run").stderr
    assert (box.files(), box.installed) == before


@both_layouts
def test_exclude_newer_holds_a_projects_torch(box, init):
    with closing(dates.date_the_releases(box)):
        box.project(more=f'[tool.uv]\nexclude-newer = "{dates.CUTOFF}"\n', init=None)
        assert "2.12.1+cpu" in box.ht("explain").stdout
        box.ht("init", *init)
        assert "2.12.1+cpu" in box.ht("explain").stdout
        box.uv("sync")
        assert box.torch == "2.12.1+cpu"

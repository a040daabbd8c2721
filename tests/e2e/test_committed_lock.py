"""A team that commits uv.lock, with the hook alone."""

import pytest

from support import world
from support.sandbox import HOOK_ONLY

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")

WINDOWS = ["--python-platform", "x86_64-pc-windows-msvc"]
MAC = ["--python-platform", "aarch64-apple-darwin"]


def pull(box, other):
    box.git("pull", "-q", "--ff-only", other.commit().root)


@pytest.mark.new_torch
def test_a_locked_build_that_runs_here_is_kept(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    mate = box.commit().clone("mate").on("rtx3090")
    mate.uv("sync", "--locked")
    mate.uv("sync")
    assert mate.torch == "2.14.1+cu126"
    assert mate.git("status", "--porcelain") == ""
    mate.assert_idle()

    mate.ht("use", "auto")
    mate.uv("sync")
    assert "+cu13" in mate.torch
    mate.uv("sync", "--locked")


def test_a_change_of_backend_moves_nothing_outside_the_stack(box):
    box.on("gtx1080").project(["torch", "numpy<2"], init=HOOK_ONLY).uv("sync")
    box.replace("numpy<2", "numpy")
    box.uv("sync")
    assert "needs to be updated" in box.on("rtx5090").uv("sync", "--locked", status=None).stderr
    box.uv("sync")
    assert "+cu13" in box.torch
    assert box.installed["numpy"] == "1.26.4"


def test_hatch_torch_sync_keeps_the_locked_version(box):
    box.project(["torch==2.10.0", "torchvision"], init=HOOK_ONLY).uv("sync")
    box.replace("torch==2.10.0", "torch>=2.4")
    box.uv("sync")
    assert box.torch == "2.10.0+cpu"
    box.on("rtx5090").ht("sync")
    assert box.torch.startswith("2.10.0+cu1")
    assert box.installed["torchvision"] == box.torch.replace("2.10.0", "0.25.0")
    assert box.torch in box.locked()
    box.uv("sync", "--locked")
    assert box.verify("--static")["record"]["status"] == "pass"
    box.ht("sync", "--upgrade-package", "torch")
    assert not box.torch.startswith("2.10")


def test_uv_add_keeps_an_old_stack_together(box):
    box.project(["torch==2.10.0", "torchcodec", "torchaudio"], init=HOOK_ONLY).uv("sync")
    stack = box.installed
    box.uv("add", "torch>=2.4")
    assert box.installed == stack
    box.uv("sync", "--upgrade")
    box.uv("sync")
    assert (box.installed["torchcodec"], box.installed["torchaudio"]) == ("1.0.0+cpu", "2.11.1+cpu")


@pytest.mark.old_torch
def test_hatch_torch_sync_moves_on_when_no_backend_here_has_the_version(box):
    box.project(["torch==2.6.0"], init=HOOK_ONLY).uv("sync")
    box.replace("torch==2.6.0", "torch>=2.4")
    box.uv("sync")
    box.on("rtx5090").ht("sync")
    assert "+cu13" in box.torch


def test_new_releases_alone_never_fail_locked(box):
    box.on("rtx5090").project(init=HOOK_ONLY).uv("sync")
    before = box.torch
    backend = before.partition("+")[2]
    box.index.pages[backend] += world.future("2.19.0", backend)
    box.index.pages["cu138"] = world.future("2.20.0", "cu138")
    mate = box.commit().clone("mate")
    mate.uv("sync", "--locked", "--refresh")
    assert mate.torch == before


def test_backend_locked_follows_the_lock_on_any_hardware(box):
    box.on("rx7900").project(init=HOOK_ONLY).uv("sync")
    bot = box.commit().clone("bot").on("cpu")
    bot.uv("sync", "--locked", status=None)
    bot.env["HATCH_TORCH_BACKEND"] = "locked"
    bot.uv("sync", "--locked")
    assert bot.torch == box.torch
    bot.uv("add", "six")
    bot.uv("lock", "--upgrade")
    assert bot.locked() == box.locked()
    pull(box, bot)
    box.uv("sync", "--locked")


def test_backend_locked_needs_a_lock(box):
    output = (
        box.project(init=HOOK_ONLY).uv("sync", status=None, HATCH_TORCH_BACKEND="locked").output
    )
    assert "has no torch" in output


def test_a_lock_serves_every_python_that_the_project_allows(box):
    box.on("rtx5090").project(init=None)
    box.write("pyproject.toml", box.read().replace(box.read().split('"')[5], ">=3.10"))
    box.ht("init", *HOOK_ONLY)
    box.uv("sync")
    assert "+cu13" in box.torch
    assert "cp310-cp310-manylinux_2_28_x86_64" in box.read("uv.lock")
    box.commit().clone("mate").uv("sync", "--locked")


def test_a_lock_made_on_windows_leaves_the_macs_on_the_default_index(box):
    box.on("rtx5090").project(["torch", "torchvision"], init=HOOK_ONLY).uv("lock")
    box.on("windows-rtx3090").uv("lock")
    mac = box.commit().clone("mac").on("mac-m3")
    mac.uv("sync", "--locked", *MAC, MACOSX_DEPLOYMENT_TARGET="15.0")
    assert "+" not in mac.torch + mac.installed["torchvision"]
    box.uv("sync", "--locked", *WINDOWS)
    assert "+cu13" in box.torch

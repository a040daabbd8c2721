"""What a team meets around `init`: other tools, other machines, and later changes."""

import pytest

from support import tools
from support.sandbox import HOOK_ONLY, machine_file

POETRY = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'


@pytest.mark.parametrize("sign", ["poetry.lock", "[tool.poetry]"])
def test_a_poetry_project_is_refused_with_another_way(box, sign):
    box.project(more=f"{sign}\n" * (sign != "poetry.lock"), backend=POETRY, init=None)
    if sign == "poetry.lock":
        box.write(sign, "")
    before = box.files()
    assert "verify-torch --fix" in box.ht("init", status=1).stderr
    assert box.files() == before


def test_locked_on_other_hardware_gets_one_message_with_both_ways_out(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("lock")
    box.on("rtx5090")
    for command in (["sync", "--locked"], ["lock", "--check"]):
        output = box.uv(*command, status=None).stderr
        assert "uv.lock has torch 2.14.1+cu126 for linux-x86_64" in output
        assert "init --shared-lock" in output and "HATCH_TORCH_BACKEND=locked" in output
        assert "platform_machine" not in output


@pytest.mark.new_torch
def test_the_author_of_uv_add_torch_hears_whom_its_floor_shuts_out(box):
    box.on("rtx5090").project([], init=HOOK_ONLY).uv("add", "torch")
    assert "torch>=2.16.0" in box.read()
    advice = "uv add 'torch>=2.14.1'"
    assert advice in box.ht("sync").stderr
    assert advice in " ".join(box.record["warnings"])
    box.uv("add", "torch>=2.14.1")
    assert box.record["warnings"] == []
    box.on("gtx1080").uv("sync")
    assert box.torch == "2.14.1+cu126"


@pytest.mark.parametrize("sign", ["a new environment", "a driver's folder"])
def test_hardware_whose_files_are_older_than_the_last_sync_is_seen(box, tmp_path, sign):
    machine = tmp_path / "machine.json"
    machine.symlink_to(machine_file("cpu"))
    box.env["HATCH_TORCH_MACHINE"] = machine
    box.project(init=HOOK_ONLY).uv("sync")
    box.uv("sync")
    machine.unlink()
    machine.symlink_to(machine_file("gtx1080"))
    if sign == "a new environment":
        box.forget_environment()
    else:
        awaited = box.root / ".torch" / "watch" / "nvidia"
        awaited.unlink(missing_ok=True)
        awaited.symlink_to(tools.ROOT / "fixtures")
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"


def test_a_member_that_comes_after_init_is_followed(box):
    box.project(init=HOOK_ONLY).uv("lock")
    member = box.elsewhere("my project/lib").project(["torch"], backend="", init=None)
    member.replace('"demo"', '"lib"')
    box.write("pyproject.toml", box.read() + '[tool.uv.workspace]\nmembers = ["lib"]\n')
    box.on("gtx1080").uv("sync")
    box.uv("sync")
    member.replace('"torch"', '"torch==2.10.0"')
    box.ht("sync")
    assert box.torch.startswith("2.10.0+cu12")
    box.ht("init")
    box.uv("sync")
    member.replace('"torch==2.10.0"', '"torch==2.12.1"')
    box.uv("sync")
    assert box.torch == "2.12.1+cu126"


def test_a_setting_typed_at_the_end_of_the_file_counts(box):
    box.on("gtx1080").project(init=HOOK_ONLY).write(
        "pyproject.toml", box.read() + 'backend = "cpu"\n'
    )
    box.uv("sync")
    assert box.torch.endswith("+cpu")
    box.replace('\nbackend = "cpu"', '\nbakend = "cpu"')
    assert "Did you mean 'backend'" in box.ht("explain", status=1).stderr


def test_a_git_source_is_pinned_to_its_commit_and_a_newer_init_moves_it(box):
    product = box.elsewhere("product")
    url = product.product_repository()

    def init_from_the_newest_commit():
        product.uv_pip("install", "--reinstall-package=hatch-torch", f"{url}@main")
        box.run(product.root / ".venv" / "bin" / "hatch-torch", "init", *HOOK_ONLY)
        return product.git("rev-parse", "HEAD").strip()

    box.project(init=None)
    first = init_from_the_newest_commit()
    assert f'{url}@{first}"' in box.read()
    box.replace('    { dir = ".venv" },\n', "")  # as an older release wrote it
    assert "another source" in box.ht("init", "--dry-run").stderr
    product.git("commit", "-qm", "Newer", "--allow-empty")
    second = init_from_the_newest_commit()
    assert (first in box.read(), f'{url}@{second}"' in box.read()) == (False, True)

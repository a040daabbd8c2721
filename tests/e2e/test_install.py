"""The main job, through real uv and pip."""

import shutil
import sys

import pytest

from support import tools, world
from support.layouts import both_layouts
from support.sandbox import HOOK_ONLY, machine_file

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")

# Later releases have no wheel for Python 3.10.
NEWEST = "2.16.0" if sys.version_info >= (3, 11) else "2.14.1"
CUDA13 = "cu132" if sys.version_info >= (3, 11) else "cu130"
ROCM = "2.15.0+rocm7.14" if sys.version_info >= (3, 11) else "2.14.1+rocm7.2"
STACK = ("torch>=2.4", "torchvision", "torchaudio", "torchcodec")
INSTALLS = {
    "uv sync": lambda box: box.uv("sync"),
    "uv run": lambda box: box.uv("run", "python", "-V"),
    "uv sync --no-editable": lambda box: box.uv("sync", "--no-editable"),
    "uv pip install .": lambda box: box.uv_pip("install", "."),
    "uv pip install -e .": lambda box: box.uv_pip("install", "-e", "."),
    "pip install .": lambda box: box.pip("install", "."),
    "pip install -e .": lambda box: box.pip("install", "-e", "."),
}
EACH_KIND = ["uv sync", "uv pip install .", "pip install ."]


@pytest.mark.parametrize("install", INSTALLS)
@pytest.mark.main_job
def test_every_install_routes_records_and_brings_verify_torch(box, install):
    INSTALLS[install](box.on("gtx1080").project(init=HOOK_ONLY))
    assert box.torch == "2.14.1+cu126"
    assert (box.record["backend"], box.record["torch"]) == ("cu126", "2.14.1")
    assert "GTX 1080" in box.record["reasons"][0]
    if "pip" in install:  # a lock asks for other platforms' torch
        assert not [path for path in box.default.requests if path.startswith("/simple/torch/")]
        assert any(path.startswith("/simple/filelock/") for path in box.default.requests)
    checks = box.verify("--static")
    assert [checks[name]["status"] for name in ("build", "kernels", "record")] == ["pass"] * 3


@pytest.mark.parametrize(
    ("machine", "torch"),
    [("cpu", f"{NEWEST}+cpu"), ("rtx5090", f"{NEWEST}+{CUDA13}"), ("arc", f"{NEWEST}+xpu")],
)
def test_uv_sync_follows_the_hardware(box, machine, torch):
    box.on(machine).project(init=HOOK_ONLY).uv("sync")
    assert box.torch == torch
    assert ("nvidia-cublas" in box.installed) == (machine == "rtx5090")
    box.uv("sync")  # uv reads a pinned URL's metadata once more
    box.assert_idle()


@pytest.mark.parametrize("install", [*EACH_KIND, "uv sync --no-editable"])
@pytest.mark.main_job
def test_the_whole_stack_moves_together(box, install):
    INSTALLS[install](box.on("rx7900").project(STACK, init=HOOK_ONLY))
    backend = ROCM.partition("+")[2]
    wanted = {
        "torch": ROCM,
        "torchvision": f"0.29.2+{backend}",
        "torchaudio": f"2.11.1+{backend}",
        "torchcodec": "1.0.0+cpu",
        "triton-rocm": "3.9.0" if ROCM.startswith("2.15") else "3.8.0",
        "filelock": "9.0",  # the PyTorch index has one too, and must not serve it
    }
    if backend == "rocm7.14":
        wanted.update(dict.fromkeys(("rocm", "rocm-sdk-core", "rocm-sdk-device-gfx1100"), "7.14.0"))
    assert wanted.items() <= box.installed.items()
    assert not any("filelock" in path for path in box.index.requests)


@pytest.mark.parametrize("install", EACH_KIND)
def test_old_companions_match_an_old_torch(box, install):
    INSTALLS[install](box.on("arc").project(["torch<2.10", *STACK[1:]], init=HOOK_ONLY))
    assert {
        "torch": "2.9.1+xpu",
        "torchvision": "0.24.1+xpu",
        "torchaudio": "2.9.1+xpu",
        "torchcodec": "0.9.0+cpu",
        "pytorch-triton-xpu": "3.5.1",
    }.items() <= box.installed.items()


@pytest.mark.parametrize("install", EACH_KIND)
def test_torch_that_arrives_through_another_package(box, install):
    box.on("gtx1080").project(["needs-vision"], init=HOOK_ONLY)
    assert 'packages = ["torch", "torchvision"]' in box.read()
    INSTALLS[install](box)
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")


@pytest.mark.main_job
def test_uv_sync_needs_no_packages_setting(box):
    box.on("rx7900").project([], init=HOOK_ONLY).uv("sync")
    assert box.torch is None
    box.uv("add", "needs-vision")
    assert box.torch == ROCM
    assert box.installed["torchvision"].endswith(ROCM.partition("+")[2])
    assert "torchaudio" not in box.installed
    box.uv("sync")
    box.assert_idle()


@pytest.mark.parametrize("install", EACH_KIND)
@pytest.mark.main_job
def test_another_packages_constraint_is_honoured(box, install):
    INSTALLS[install](box.on("rtx5090").project(["torch", "pins-torch"], init=HOOK_ONLY))
    assert box.torch.startswith("2.12.1+cu13")


@pytest.mark.parametrize(
    ("without", "extra"),
    [
        ("uv sync", lambda box: box.uv("sync", "--extra", "train")),
        ("pip install .", lambda box: box.pip("install", ".[train]")),
        ("uv pip install .", lambda box: box.uv_pip("install", ".[train]")),
    ],
    ids=EACH_KIND,
)
def test_torch_in_an_extra_stays_optional(box, without, extra):
    box.on("rx7900").project(
        ["six"], '[project.optional-dependencies]\ntrain = ["torch"]\n', init=HOOK_ONLY
    )
    INSTALLS[without](box)
    assert not {"torch", "triton-rocm", "rocm"} & set(box.installed)
    extra(box)
    assert box.torch == ROCM


@pytest.mark.parametrize("editable", [[], ["-e"]], ids=str)
@pytest.mark.parametrize("installer", ["pip", "uv_pip"])
def test_an_extra_that_includes_another(box, installer, editable):
    extras = 'ml = ["torch"]\nsee = ["needs-vision"]\nall = ["Demo [ml, see]", "six"]\n'
    box.on("gtx1080").project([], f"[project.optional-dependencies]\n{extras}", init=HOOK_ONLY)
    getattr(box, installer)("install", *editable, ".[all]")
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")


@pytest.mark.parametrize("installer", ["pip", "uv_pip"])
@pytest.mark.parametrize(
    ("base", "arguments", "torch"),
    [
        (["torch"], ["."], "2.14.1"),
        (["torch"], [".[old]"], "2.9.1"),
        (["torch"], ["-r", "asks.txt"], "2.9.1"),
        ([], [".[any,old]"], "2.9.1"),
        ([], [".[any]"], "2.14.1"),
        ([], [".[old]"], "2.9.1"),
    ],
    ids=str,
)
def test_an_extra_may_hold_torch_back_but_only_when_asked(box, installer, base, arguments, torch):
    extras = 'any = ["torch"]\nold = ["torchvision==0.24.1"]\n'
    box.on("gtx1080").project(base, f"[project.optional-dependencies]\n{extras}", init=HOOK_ONLY)
    box.write("asks.txt", ".[old]\n")
    getattr(box, installer)("install", *arguments)
    assert (box.torch, box.record["torch"]) == (f"{torch}+cu126", torch)


@pytest.mark.parametrize("installer", ["pip", "uv_pip"])
@pytest.mark.parametrize("how", ["-c", "-r", "argument", "variable"])
def test_the_users_own_limit_on_torch_is_honoured(box, installer, how):
    box.on("gtx1080").project(init=HOOK_ONLY)
    path = box.write("../limits.txt", "torch==2.10.0  # why\r\ntorchaudio<2.11\r\n").resolve()
    variable = "PIP_CONSTRAINT" if installer == "pip" else "UV_CONSTRAINT"
    arguments = {"argument": ["torch==2.10.0", "torchaudio"], "variable": []}.get(how, [how, path])
    getattr(box, installer)("install", ".", *arguments, **{variable: None if arguments else path})
    assert box.torch == "2.10.0+cu126"
    assert box.installed.get("torchaudio") == (box.torch if how in ("-r", "argument") else None)


@both_layouts
@pytest.mark.old_torch
def test_init_finds_a_pin_that_the_newest_backend_cannot_meet(box, init):
    box.on("rtx5090").project(["torch", "pins-old-torch"], init=init).uv("sync")
    assert box.torch.startswith("2.8.0+cu12")


def test_add_remove_and_upgrade_keep_the_build(box):
    box.on("rtx5090").project(init=HOOK_ONLY).uv("sync")
    chosen = box.torch
    box.index.pages[CUDA13] += world.future("2.19.0", CUDA13)
    box.index.pages["cu138"] = world.future("2.20.0", "cu138")
    for change in (["add", "six"], ["add", "torchvision"], ["remove", "six"], ["sync"]):
        box.uv(*change)
        assert box.torch == chosen, change
    assert box.installed["torchvision"] == f"0.29.2+{CUDA13}"
    assert "six" not in box.installed
    box.assert_idle()
    box.uv("lock", "--upgrade-package", "torch", "--refresh-package", "demo")
    box.uv("sync")
    assert box.torch == "2.20.0+cu138"


def test_upgrade_stops_at_the_last_release_that_runs(box):
    box.on("gtx1080").project(["torch==2.10.0"], init=HOOK_ONLY).uv("sync")
    box.uv("add", "torch>=2.4")
    assert box.torch.startswith("2.10.0+cu12")
    box.ht("sync", "--upgrade-package", "torch")
    assert box.torch == "2.14.1+cu126"


@pytest.mark.main_job
def test_locked_passes_after_git_clean(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    box.commit().git("clean", "-fdx")
    box.uv("sync", "--locked")
    assert box.torch == "2.14.1+cu126"
    assert box.git("status", "--porcelain") == ""
    assert str(box.root) not in box.read("uv.lock")
    box.uv("sync")
    box.assert_idle()


def test_the_very_next_run_after_a_first_sync_is_idle(box):
    box.on("gtx1080").project().uv("sync")
    box.index.close()
    box.assert_idle()


@pytest.mark.old_torch
def test_each_variable_takes_effect_at_the_next_sync(box):
    box.project(init=HOOK_ONLY).uv("sync")
    box.on("gtx1080").uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.uv("sync", HATCH_TORCH_BACKEND="XPU ")
    assert box.torch == "2.14.1+xpu"
    box.uv("sync", HATCH_TORCH_INDEX="pypi")
    assert box.torch == "2.7.1"
    box.uv("sync", HATCH_TORCH_INDEX=box.index.url + "/{backend}/")
    assert box.torch == "2.7.1+cu126"
    box.uv("sync", HATCH_TORCH_BACKEND="none")
    assert "+" not in box.torch


def test_editing_the_machine_file_takes_effect(box):
    path = shutil.copy(machine_file("cpu"), box.root.parent / "target.json")
    box.env["HATCH_TORCH_MACHINE"] = path
    box.project(init=HOOK_ONLY).uv("sync")
    shutil.copy(machine_file("gtx1080"), path)
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"


@pytest.mark.parametrize("install", EACH_KIND)
@pytest.mark.old_torch
def test_pypi_gives_the_newest_default_build_that_runs(box, install):
    box.env["HATCH_TORCH_INDEX"] = "pypi"
    INSTALLS[install](box.on("gtx1080").project(STACK[:3], init=HOOK_ONLY))
    assert (box.torch, box.installed["torchaudio"]) == ("2.7.1", "2.7.1")
    assert box.installed["torchvision"] == "0.22.1"
    assert box.index.requests == []


def test_a_mac_is_held_to_a_release_whose_mps_works(box):
    box.on("mac-m1-macos14").project(init=HOOK_ONLY).uv("lock")
    box.uv("sync", "--python-platform", "aarch64-apple-darwin")
    assert box.torch == "2.14.1"
    assert box.record["backend"] == "mps"


def test_warnings_reach_the_record(box):
    box.on("login-node").project(init=HOOK_ONLY).uv("sync")
    assert "+cu" in box.torch
    assert "cannot be seen" in box.record["warnings"][0]


def test_from_a_git_url(box):
    source = box.elsewhere("source")
    url = source.product_repository()
    source.uv_pip("install", f"hatch-torch @ {url}")
    box.tool = source.root / ".venv"
    box.on("gtx1080").project(init=HOOK_ONLY)
    assert f'"hatch-torch @ {url}@{source.git("rev-parse", "HEAD").strip()}"' in box.read()
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"
    assert box.verify("--static")["record"]["status"] == "pass"
    box.uv("sync")
    box.assert_idle()


@pytest.mark.main_job
def test_the_readmes_steps_for_your_own_project(box):
    box.uv("tool", "install", tools.ROOT, UV_TOOL_DIR=box.root.parent)
    box.tool = box.root.parent / "hatch-torch"
    box.on("gtx1080").project(init=[]).uv("sync")
    assert f'"hatch-torch @ {tools.ROOT.as_uri()}"' in box.read()
    assert "OK: torch 2.14.1+cu126" in box.uv("run", "verify-torch", "--static").stdout


@pytest.mark.old_torch
def test_a_touch_changes_nothing_and_makes_no_request(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    box.uv("sync")
    before = (box.files(), box.installed, box.record)
    box.index.forget()
    (box.root / "pyproject.toml").touch()
    assert "Calling `hatch" in box.uv("sync", "-v").stderr
    assert (box.files(), box.installed, box.record, box.index.requests) == (*before, [])
    box.replace("torch>=2.4", "torch<2.7")
    box.uv("sync")
    assert box.torch.startswith("2.6.0+cu")


@pytest.mark.parametrize("installer", ["pip", "uv_pip"])
def test_a_pin_behind_an_include_and_a_backslash(box, installer):
    box.on("gtx1080").project(init=HOOK_ONLY)
    box.write("requirements.txt", "-r deps/base.txt\n")
    box.write("deps/base.txt", "six\n-c pins.txt\n")
    box.write("deps/pins.txt", "torch\\\n  ==2.10.0\n" if installer == "pip" else "torch==2.10.0")
    getattr(box, installer)("install", ".", "-r", "requirements.txt")
    assert box.torch == "2.10.0+cu126"


def test_the_hook_logs_on_request(box):
    log = box.on("gtx1080").project(init=HOOK_ONLY).uv("sync", "-v", HATCH_TORCH_VERBOSE="1").stderr
    assert f"[hatch_torch.index.http] GET {box.index.url}/cu126/torch/: 200" in log


@pytest.mark.main_job
def test_torch_in_a_group_gets_this_machines_build_and_keeps_its_release(box):
    group = '[dependency-groups]\ntrain = ["torch==2.10.0", "torchvision"]\n'
    box.on("rx7900").project(["six"], group, init=HOOK_ONLY).uv("sync")
    assert not {"torch", "triton-rocm"} & set(box.installed)
    box.replace("torch==2.10.0", "torch>=2.4")
    box.uv("sync", "--group", "train")
    assert (box.torch, box.installed["torchvision"]) == ("2.10.0+rocm7.1", "0.25.0+rocm7.1")
    box.commit().clone("mate").uv("sync", "--locked", "--group", "train")
    box.uv("sync", "--group", "train", "--upgrade")
    assert box.torch == ROCM


@pytest.mark.main_job
def test_beside_a_shared_lock_the_hook_serves_only_the_installers_that_read_no_lock(box):
    box.on("gtx1080").project().uv("sync")
    (metadata,) = box.root.glob(".venv/lib/*/site-packages/demo-*/METADATA")
    requirements = [line for line in metadata.read_text().splitlines() if "Requires-Dist" in line]
    assert (requirements, box.torch) == (["Requires-Dist: torch>=2.4"], "2.14.1+cu126")
    assert "cu126" not in box.read("uv.lock")
    box.commit()
    for install in ("pip install .", "uv pip install ."):
        user = box.clone(install).on("rx7900")
        INSTALLS[install](user)
        assert (user.torch, user.git("status", "--porcelain")) == (ROCM, "")
        assert user.verify("--static")["record"]["status"] == "pass"


@both_layouts
def test_an_editable_install_by_uv_pip_leaves_nothing_in_a_later_lock(box, init):
    box.on("gtx1080").project(init=init).uv("lock")
    lock = box.read("uv.lock")
    box.uv_pip("install", "-e", ".")
    assert box.torch == "2.14.1+cu126"
    box.uv("sync")
    assert (box.torch, box.read("uv.lock")) == ("2.14.1+cu126", lock)
    box.uv("sync", "--locked")

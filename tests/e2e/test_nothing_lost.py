"""What a project had before `init`, a change of layout or `remove`, it has afterwards."""

import pytest

from hatch_torch.base.files import read_toml
from support.sandbox import HATCHLING
from support.wheels import StandIn

SELECTOR = "torch-selector/pyproject.toml"


def index(box, name, path=None):
    url = f"{box.index.url}/{path or name}"
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true\n'


def routed_by_hand(box):
    source = """torch = { index = "cu128", marker = "sys_platform != 'darwin'" }"""
    return f"[tool.uv.sources]\n{source}\n{index(box, 'cu128')}"


@pytest.mark.parametrize("backend", [HATCHLING, ""], ids=["hook", "selector"])
def test_the_locked_release_stays_and_can_still_be_upgraded(box, backend):
    box.on("rtx5090").project(["torch>=2.8", "torchcodec"], backend=backend, init=None)
    box.uv("lock", "-P", "torch==2.10.0", "-P", "torchcodec==0.10.0")
    assert "2.10.0 from the default index -> 2.10.0+cu1" in box.ht("init").stdout
    box.uv("lock")
    box.commit().clone("ci").uv("sync", "--locked")
    box.uv("sync")
    assert box.torch.startswith("2.10.0+cu1")
    assert {version.partition("+")[0] for version in box.locked()} == {"2.10.0"}
    assert {version[:4] for version in box.locked("torchcodec")} == {"0.10"}
    box.uv("sync", "--locked")
    box.assert_idle(["sync"])
    box.uv("lock", "--upgrade-package", "torch", "--upgrade-package", "torchcodec")
    assert box.torch not in box.locked()


@pytest.mark.old_torch
def test_a_locked_release_that_does_not_run_here_gives_way(box):
    box.on("rtx5090").project(init=None).uv("lock", "-P", "torch==2.6.0")
    box.ht("init")
    box.uv("sync")
    assert "+cu13" in box.torch


@pytest.mark.old_torch
@pytest.mark.parametrize("locked_by", ["the adopter", "a teammate"])
def test_a_deleted_source_becomes_the_other_platforms_route(box, locked_by):
    box.project(["torch==2.8.0"], routed_by_hand(box), init=None)
    if locked_by == "a teammate":
        box.uv("lock")
    lines = [" ".join(line.split()) for line in box.ht("init").stdout.splitlines()]
    assert [line for line in lines if line.startswith("windows") and "cu128, as before" in line]
    assert [line for line in lines if line.endswith("cu128 -> 2.8.0+cpu, for this machine")]
    locker = box.commit().clone("mate") if locked_by == "a teammate" else box
    locker.uv("lock")
    windows = locker.commit().clone("windows").on("windows-rtx3090")
    windows.uv("sync", "--locked", "--python-platform", "x86_64-pc-windows-msvc")
    assert windows.torch == "2.8.0+cu128"


def test_another_packages_test_channel_is_left_alone(box):
    staging = 'name = "staging"\nurl = "https://download.pytorch.org/whl/test/cu128"\n'
    more = routed_by_hand(box).replace("torch = ", 'other = { index = "staging" }\ntorch = ')
    box.project(more=f"{more}[[tool.uv.index]]\n{staging}explicit = true\n", init=["--offline"])
    assert staging in box.read()
    assert 'other = { index = "staging" }' in box.read()


def test_an_override_that_drops_a_platform_still_does(box):
    override = """override-dependencies = ["torchcodec<0.10; platform_machine != 'aarch64'"]"""
    box.on("gtx1080").project(["torch==2.9.1", "torchcodec"], f"[tool.uv]\n{override}\n")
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
    box.project(["needs-torch"], f"{extra}[tool.uv.sources]\n{sources}{index(box, 'xpu')}")
    assert 'packages = ["torch"]' in box.read()


def test_a_member_named_by_its_absolute_path(box):
    member = box.elsewhere("my project/lib").project(["torch==2.10.0"], backend="", init=None)
    member.replace('"demo"', '"lib"')
    box.project(more=f'[tool.uv.workspace]\nmembers = ["{member.root}"]\n').uv("sync")
    assert box.torch == "2.10.0+cpu"
    assert '"../lib/pyproject.toml"' in box.read(SELECTOR)


def test_layouts_follow_each_other_without_a_remove(box):
    before = box.project(more=routed_by_hand(box), init=None).files()
    del box.env["HATCH_TORCH_INDEX"]  # the project's own mirror must be carried along
    box.ht("init")
    box.ht("use", "cu126")
    for layout in ("--selector", "--shared-lock", "--selector"):
        box.ht("init", layout)
        box.ht("sync")
        assert "+cu126" in box.torch, layout
        assert "hooks.torch" not in box.read()
        assert (box.root / SELECTOR).exists() == (layout == "--selector")
    box.ht("remove")
    (box.root / "uv.lock").unlink()
    assert box.files() == before


def test_a_change_of_layout_keeps_the_settings_or_names_them(box):
    box.project().set(no_gpu="error")
    box.ht("init", "--selector")
    assert 'no-gpu = "error"' in box.read(SELECTOR)
    assert "no-gpu" in box.ht("init", "--shared-lock").stdout


@pytest.mark.parametrize("remembers", [True, False], ids=["here", "in a clone"])
def test_a_second_remove_finishes_the_first(box, remembers):
    before = box.project(backend="", init=None).files()
    box.ht("init")
    checkout = box if remembers else box.commit().clone("mate")
    checkout.write("pyproject.toml", before["pyproject.toml"])  # which `remove` writes first
    assert "Removed" in checkout.ht("remove").stdout
    assert checkout.files() == before
    assert not (checkout.root / "torch-selector").exists()


def test_remove_keeps_the_users_own_dependencies_in_the_selector(box):
    box.elsewhere("my project/lib").project([], init=None).replace('"demo"', '"lib"')
    (box.root / "lib/src/demo").rename(box.root / "lib/src/lib")
    box.project(backend="").replace("dependencies = []", 'dependencies = ["six", "lib"]', SELECTOR)
    box.replace("[tool.uv.sources]\n", '[tool.uv.sources]\nlib = { path = "../lib" }\n', SELECTOR)
    assert "six, lib" in box.ht("remove").stdout
    assert read_toml(box.root / "pyproject.toml")["dependency-groups"] == {"dev": ["six", "lib"]}
    box.uv("sync")
    assert {"six", "lib"} <= box.installed.keys()


@pytest.mark.parametrize("init", [[], ["--selector"], ["--shared-lock"]], ids=str)
def test_environments_with_a_windows_only_wheel_are_warned_of_and_the_advice_works(box, init):
    wheel = StandIn("directml", "1", "py3-none-win_amd64")
    box.write(f"../wheels/{wheel.filename}", wheel.content)
    systems = " or ".join(f"sys_platform == '{name}'" for name in ("win32", "darwin", "linux"))
    table = f'[tool.uv]\nfind-links = ["../wheels"]\nenvironments = ["{systems}"]\n'
    extra = '[project.optional-dependencies]\nwindows = ["directml"]\n'
    box.on("rtx3090").project(more=extra + table, init=None).uv("lock")

    assert "tool.uv.environments then makes uv ask for a wheel" in box.ht("init", *init).stdout
    assert "directml" in box.uv("lock", status=None).stderr
    box.replace('"directml"', "\"directml; sys_platform == 'win32'\"")
    box.uv("sync")
    assert "+cu1" in box.torch
    assert box.locked("directml") == ["1"]

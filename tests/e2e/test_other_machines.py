"""Installing for another machine: clusters, images, tools, and a vendor's own torch."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import hatch_torch
from hatch_torch.project import folder
from support import tools
from support.layouts import both_layouts
from support.sandbox import HOOK_ONLY, machine_file
from support.wheels import StandIn


@both_layouts
def test_use_is_remembered_outside_git(box, init):
    box.project(init=init).uv("sync")
    box.commit().ht("use", "cu126")
    assert box.git("status", "--porcelain") == ""
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.uv("sync", HATCH_TORCH_BACKEND="xpu")
    assert box.torch.endswith("+xpu")


def test_use_takes_a_machine_file_that_may_then_go(box):
    del box.env["HATCH_TORCH_MACHINE"]
    path = shutil.copy(
        machine_file("gtx1080"), box.project(init=HOOK_ONLY).root.parent / "gpu node.json"
    )
    box.ht("use", path)
    os.unlink(path)
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.forget_environment()
    box.pip("install", ".")
    assert box.torch == "2.14.1+cu126"


def test_use_beats_the_table(box):
    box.project(init=HOOK_ONLY).set(backend="cpu")
    box.ht("use", "cu126")
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"


@pytest.mark.parametrize("unseen", ["login-node", None])
def test_a_gpu_build_survives_the_gpu_going_out_of_sight(box, unseen):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    if not unseen and hatch_torch.detect().gpus:
        pytest.skip("needs a machine with no GPU")
    box.uv("add", "six", HATCH_TORCH_MACHINE=unseen and machine_file(unseen))
    assert box.torch == "2.14.1+cu126"
    assert "out of sight" in " ".join(box.record["warnings"])
    box.on("cpu").ht("use", "auto")
    box.uv("sync")
    assert box.torch.endswith("+cpu")


def test_32_runs_at_once_change_nothing(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    before = (box.files(), box.installed)
    (box.root / "pyproject.toml").touch()  # so that they all want the hook
    command = ["run", "python", "-c", "import torch; print(torch.__version__)"]
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(lambda _: box.uv(*command).stdout, range(32)))
    assert set(results) == {"2.14.1+cu126\n"}
    assert (box.files(), box.installed) == before
    assert not list(box.root.glob(".torch/**/*.tmp"))


@both_layouts
def test_a_new_driver_library_makes_uv_ask_the_hook(box, tmp_path, init):
    library = tmp_path / "libcuda.so.1"
    patch = ("for file in _DRIVER_FILES", f"for file in [{str(library)!r}]")
    wheel = tools.patched_product(tmp_path / "ours", "hatch_torch/project/folder.py", *patch)
    hooked = "pyproject.toml" if init else "torch-auto/pyproject.toml"
    box.project(init=init).replace(tools.product_wheel().as_uri(), wheel.as_uri(), hooked)
    box.uv("sync")
    box.uv("sync")
    for event in ("a driver was installed", "and upgraded"):
        box.assert_idle()
        library.write_text(event)
        assert "Calling `" in box.uv("sync", "-v").stderr


def test_the_watched_driver_is_the_installed_one_or_else_where_one_would_go(tmp_path, monkeypatch):
    absent, first, second = (tmp_path / name / "libcuda.so.1" for name in "abc")
    monkeypatch.setattr(folder, "_DRIVER_FILES", (str(absent), str(first), str(second)))
    first.parent.mkdir()
    second.parent.mkdir()
    link = tmp_path / ".torch" / "watch" / "driver"
    folder.watch(tmp_path, None)
    assert link.readlink() == first
    second.touch()
    folder.watch(tmp_path, None)
    assert link.readlink() == second


def test_hatch_torch_sync_notices_a_swap_that_no_cache_key_sees(box):
    link = box.env["HATCH_TORCH_MACHINE"] = box.root.parent / "card.json"
    link.symlink_to(machine_file("gtx1080"))
    box.project(init=HOOK_ONLY).uv("sync")
    link.unlink()
    link.symlink_to(machine_file("rx7900"))  # an old file, so no timestamp moves
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.ht("sync")
    assert "+rocm" in box.torch


def test_verify_torch_notices_a_swap(box):
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    checks = box.on("rtx5090").verify("--static", status=1)
    assert checks["kernels"]["status"] == "fail"
    assert re.search("chosen for .*1080.* has .*5090", checks["record"]["detail"])
    assert "driver 550" in box.on("rtx3090-driver550").verify("--static")["record"]["detail"]


def run_dockerfile(box, path):
    """Follow the build stage's ENV, COPY and RUN lines in a folder that starts empty."""
    image = box.elsewhere("image").on("cpu")
    layers = []
    for line in path.read_text().replace("\\\n", "").split("FROM ")[1].splitlines()[1:]:
        word, _, rest = line.partition(" ")
        if word == "ENV":
            image.env.update(pair.split("=") for pair in rest.split())
        elif word == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            for source in sources:
                if (box.root / source).is_dir():
                    ignore = shutil.ignore_patterns(".venv", ".torch", ".git")
                    shutil.copytree(
                        box.root / source, image.root / target, ignore=ignore, dirs_exist_ok=True
                    )
                else:
                    image.write(f"{target}/{os.path.basename(source)}", box.read(source))
        elif word == "RUN" and "apt-get" not in rest:
            image.run("sh", "-c", re.sub(r"^--mount=\S+", "", rest))
            layers.append(image.installed)
    return image, layers


@pytest.mark.parametrize(
    ("layout", "init"),
    [("hook", HOOK_ONLY), ("shared-lock", [])],
)
def test_the_example_dockerfiles(box, layout, init):
    box.on("gtx1080").project(init=init).uv("lock")
    image, layers = run_dockerfile(box, tools.ROOT / "examples" / "docker" / f"{layout}.Dockerfile")
    assert "demo" not in layers[0]
    assert {layer["torch"] for layer in layers} == {"2.14.1+cu126"}
    assert image.read("uv.lock") == box.read("uv.lock")
    for name in set(os.listdir(image.root)) - {".venv"}:  # the second stage has only this
        image.run("rm", "-r", name)
    image.run(".venv/bin/python", "-c", "import demo, torch")
    assert image.verify("--static", "--require", "cuda")["require"]["status"] == "pass"


@pytest.mark.parametrize("machine", ["windows-rtx3090", "mac-m3"])
def test_a_lock_for_a_linux_image_can_be_made_on_any_system(box, machine):
    box.on(machine).project().uv("lock")
    image, _ = run_dockerfile(box, tools.ROOT / "examples" / "docker" / "shared-lock.Dockerfile")
    assert image.torch == "2.14.1+cu126"


@pytest.mark.parametrize("installer", ["uv pip", "uv tool", "pip"])
def test_from_a_git_url(box, installer):
    box.project(more='[project.scripts]\ndemo = "demo:main"\n', init=HOOK_ONLY).commit()
    user = box.elsewhere("user").on("gtx1080")
    requirement = f"demo @ git+{box.root.as_uri()}"
    if installer == "uv tool":
        user.uv("tool", "install", requirement, UV_TOOL_DIR=user.root)
        (user.root / "demo").rename(user.root / ".venv")
    else:
        (user.pip if installer == "pip" else user.uv_pip)("install", requirement)
    assert user.torch == "2.14.1+cu126"


def test_a_vendors_torch_is_left_alone(box):
    vendor = StandIn("torch", "2.9.0a0+145a3a7.nv25.10")
    box.pip("install", box.write(vendor.filename, vendor.content))
    box.on("jetson-orin").project(init=HOOK_ONLY).pip("install", ".", HATCH_TORCH_BACKEND="none")
    assert box.torch == vendor.version
    assert box.index.requests == []


def test_a_project_limits_its_backends(box):
    box.project(init=HOOK_ONLY).set(backends=["cuda"], no_gpu="cu126")
    box.on("rx7900").uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.replace('no-gpu = "cu126"', 'no-gpu = "error"')
    assert "needs a GPU" in box.on("cpu").uv_pip("install", ".", status=None).output


def test_amd_on_windows_selects_device_code_by_extra(box):
    tag = "py3-none-win_amd64"
    need = "amd-torch-device-gfx1201; extra == 'device-gfx1201'"
    abi = "cp{0}-cp{0}-win_amd64".format(box.run("python", "-V").stdout[7:11].replace(".", ""))
    box.index.pages["rocm10.0"] += [
        StandIn("torch", "2.14.1+rocm10.0.0", abi, (need,)),
        StandIn("amd-torch-device-gfx1201", "2.14.1+rocm10.0.0", tag),
        StandIn("torchvision", "0.29.1+rocm10.0.0", tag, (need.replace("torch", "torchvision"),)),
        StandIn("torchvision", "0.29.1+rocm10.1.0", tag),
        StandIn("amd-torchvision-device-gfx1201", "0.29.1+rocm10.0.0", tag),
    ]
    box.on("windows-rx9070").project(["torch", "torchvision"], init=HOOK_ONLY)
    box.uv("sync", "--python-platform", "x86_64-pc-windows-msvc")
    vision = [box.installed[name] for name in ("torchvision", "amd-torchvision-device-gfx1201")]
    assert vision == ["0.29.1+rocm10.0.0"] * 2
    assert box.torch == box.installed["amd-torch-device-gfx1201"] == "2.14.1+rocm10.0.0"

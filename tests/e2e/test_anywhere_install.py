"""`hatch-torch install`, with no project."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import world
from support.installing import install, planned, put, torch_like
from support.sandbox import machine_file
from support.server import Server, send
from support.wheels import StandIn

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")


@pytest.mark.parametrize(
    ("machine", "build", "more"),
    [
        ("cpu", "+cpu", set()),
        ("gtx1080", "2.14.1+cu126", {"triton", "nvidia-cublas"}),
        ("rx7900", "+rocm", {"triton-rocm"}),
        ("arc", "+xpu", {"triton-xpu"}),
    ],
)
def test_each_vendor_gets_its_build_and_each_name_its_index(box, machine, build, more):
    install(box.on(machine), "needs-vision")
    installed = box.installed
    assert build in installed["torch"] and more <= set(installed)
    assert installed["torchvision"].partition("+")[2] == installed["torch"].partition("+")[2]
    assert installed["filelock"] == "9.0"  # the PyTorch index has an ancient one
    assert "0.0.1" not in installed.values()
    assert not [path for path in box.default.requests if "rocm" in path or "xpu" in path]
    assert not [path for path in box.index.requests if "filelock" in path]


@pytest.mark.main_job
def test_it_installs_torch_by_default_and_then_does_nothing(either):
    box = either.on("rx7900")
    install(box)
    before = box.installed
    assert "+rocm" in box.torch and before["triton-rocm"] != "0.0.1"
    box.index.forget()
    box.default.forget()
    assert "nothing to install" in install(box, "torch>=2.4").stderr
    assert box.index.requests + box.default.requests == [] and box.installed == before


@pytest.mark.main_job
def test_the_graph_holds_torch_and_a_kept_torch_gets_its_companion(either):
    box = either.on("rtx3090")
    install(box, "pins-torch")
    torch = box.torch
    assert torch.startswith("2.12.1+cu")
    install(box, "needs-vision", "--python", ".venv", "six")
    assert box.torch == torch and "six" in box.installed
    assert box.installed["torchvision"] == f"0.27.1+{torch.partition('+')[2]}"


def test_a_wrong_build_is_replaced_with_its_companions_and_keeps_its_release(either):
    box = either.on("rtx3090")
    install(box, "torch==2.12.1", "torchvision")
    result = install(box.on("rx7900"))
    assert "cannot use" in result.stderr
    assert box.torch.startswith("2.12.1+rocm") and "+rocm" in box.installed["torchvision"]
    assert "triton" not in box.installed and "triton-rocm" in box.installed
    box.run(box.venv(), "-c", "from triton import __version__")


def test_an_installed_package_holds_torch_unless_the_request_says_otherwise(box):
    put(box, StandIn("old-friend", "1.0", requires=("torch<2.12",)))
    assert planned(box)["choice"]["torch"].startswith("2.11")
    assert planned(box, "torch>=2.13")["choice"]["torch"] >= "2.13"


def test_a_package_that_pins_another_torch_moves_it(box):
    install(box, "torchvision")
    install(box, "pins-torch")
    assert (box.torch, box.installed["torchvision"]) == ("2.12.1+cpu", "0.27.1+cpu")


@pytest.mark.parametrize("machine", ["rtx3090", "jetson-orin"])
def test_a_vendors_build_is_kept(box, machine):
    put(box, torch_like("2.8.0a0+5228986.nv25.6", cuda="12.6"))
    box.write("requirements.txt", "torch>=2.8\nneeds-torch\n")
    install(box.on(machine), "-r", "requirements.txt")
    assert box.torch == "2.8.0a0+5228986.nv25.6" and "needs-torch" in box.installed
    assert box.index.requests == []


def test_the_default_indexs_torch_is_kept_and_gets_that_indexs_companion(box):
    box.uv_pip("install", "torch==2.12.1")
    install(box.on("rtx3090"), "torchvision")
    assert (box.torch, box.installed["torchvision"]) == ("2.12.1", "0.27.1")


def test_with_only_the_default_index(either):
    install(either.on("gtx1080"), "needs-vision", HATCH_TORCH_INDEX="pypi")
    assert either.torch == "2.7.1" and either.index.requests == []


def test_torch_is_not_installed_for_packages_that_do_not_need_it(box):
    box.venv()
    box.ht("install", "six")
    assert set(box.installed) == {"six"}


def test_a_file_as_found_in_the_wild(either):
    box = either.on("rtx5090")
    box.elsewhere("my project/lib dir").project(["tqdm"], init=None)
    text = (
        f"\ufeff--extra-index-url {box.index.url}/cu118  # for our servers\r\n"
        "-r more/base.txt\r\n"
        "Torch==2.12.1+cu118 \\\r\n    ; python_version >= '3'\r\n"
        "torchvision\r\n"
        "no-such-package ; sys_platform == 'win32'\r\n"
        '-e "./lib dir[none]"\r\n'
    )
    box.write("requirements.txt", text)
    box.write("more/base.txt", "numpy\n-c limits.txt\n")
    box.write("more/limits.txt", "numpy<2\n".encode("utf-16"))
    before = box.files()
    result = install(box, "-r", "requirements.txt")
    assert "line 3: Torch" in result.stderr
    assert box.torch.startswith("2.12.1+cu13") and box.installed["numpy"] == "1.26.4"
    assert {"demo", "tqdm", "torchvision"} <= set(box.installed) and box.files() == before
    assert not [path for path in box.index.requests if re.search("cu118/torch.*whl$", path)]


def test_hashes_are_checked_and_torchs_give_way(either):
    box = either.on("rtx3090")
    six = next(dist for dist in world.default_page() if dist.name == "six")
    right, wrong = hashlib.sha256(six.content).hexdigest(), "0" * 64
    lines = f"torch==2.12.1 \\\n  --hash=sha256:{wrong}\nsix==9.0 --hash=sha256:"
    box.write("bad.txt", lines + wrong)
    install(box, "-r", "bad.txt", status=None)
    assert not {"six", "torch"} & set(box.installed)
    box.write("good.txt", lines + right)
    assert "hashes are another build's" in install(box, "-r", "good.txt").stderr
    assert box.torch.startswith("2.12.1+cu") and "six" in box.installed


def test_a_list_frozen_on_other_hardware(box):
    box.write("frozen.txt", "nvidia-cublas==9.0\nsix==9.0\ntorch==2.12.1\ntriton==3.7.1\n")
    install(box.on("rx7900"), "-r", "frozen.txt")
    assert "+rocm" in box.torch and not {"triton", "nvidia-cublas"} & set(box.installed)


def test_a_request_for_triton_gives_way_to_the_vendors(box):
    install(box.on("rx7900"), "torch", "triton")
    assert "triton-rocm" in box.installed and "triton" not in box.installed


def test_a_file_by_url(box):
    pages = {"/a/main.txt": b"-r base.txt\n", "/a/base.txt": b"torch==2.12.1+cu118\n"}
    server = Server(lambda h: send(h, 200 if h.path in pages else 404, pages.get(h.path, b"")))
    try:
        assert planned(box, "-r", f"{server.url}/a/main.txt")["choice"]["torch"] == "2.12.1"
        result = install(box, "-r", f"{server.url}/gone.txt?token=secret", status=1)
        assert "cannot be fetched" in result.stderr and "secret" not in result.output
    finally:
        server.close()


def test_a_dry_run_changes_nothing_and_explain_agrees(box):
    box.write("requirements.txt", "pins-torch\n")
    box.venv()
    before = box.files()
    plan = planned(box.on("gtx1080"), "-r", "requirements.txt")
    assert plan["requirements"][1:] == ["pins-torch"] and "cu126" in plan["requirements"][0]
    assert box.files() == before and box.installed == {}
    explained = json.loads(box.ht("explain", "-r", "requirements.txt", "--json").stdout)
    assert (explained["torch"], explained["backend"]) == ("2.12.1", plan["choice"]["backend"])
    assert [hold["package"] for hold in explained["holds"]] == ["pins-torch"]


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["torch>>2"], "", "is no requirement"),
        (["six\n--index-url=x"], "", "control character"),
        (["./absent"], "", "no such file"),
        (["-r", "absent.txt"], "", "Cannot read absent.txt"),
        (["-r", "r.txt"], "six\n-r absent.txt", "line 2: there is no file"),
        (["-r", "r.txt"], "--extra-indx-url x", "Did you mean '--extra-index-url'"),
        (["-r", "r.txt"], b"six # \xe9", "not UTF-8"),
        (["-r", "r.txt", "torch<2.5"], "torch>2.6", "or r.txt, line 1"),
        (["torch==1.2.0"], "", "1.2.0"),
        (["--python", "absent"], "", "There is no Python"),
        (["--offline"], "", "Offline, so"),
    ],
)
def test_bad_input_changes_nothing(box, arguments, content, message):
    box.write("r.txt", content)
    result = install(box, *arguments, "--json", status=1)
    assert message in json.loads(result.stdout)["error"] and box.installed == {}


def test_the_installers_status_is_passed_on(box):
    result = install(box, "torch", "no-such-package", status=1)
    assert "no-such-package" in result.stderr and box.installed == {}


def test_the_status_is_the_checks_after_an_install(box):
    box.venv()
    result = box.run(box.tool / "bin" / "hatch-torch", "install", "--json", status=1)
    answer = json.loads(result.stdout)  # a stand-in cannot compute
    assert answer["status"] == 0 and not answer["report"]["ok"] and box.torch


def test_a_uv_project_is_pointed_to_sync_unless_its_environment_is_named(box):
    box.project(["six"], init=None).uv("sync")
    assert "`hatch-torch init` and then" in install(box, status=1).stderr
    install(box, "--python", ".venv")
    assert box.torch


def test_a_pyproject_for_linters_is_no_uv_project(box):
    box.write("pyproject.toml", "[tool.ruff]\n")
    assert planned(box)["choice"]


def test_offline_from_a_wheelhouse(box):
    dists = [*world.future("2.12.1", "cpu"), StandIn("filelock", "9.0")]
    for dist in dists:
        box.write(f"wheels/{dist.filename}", dist.content)
    box.write("requirements.txt", "--no-index\n-f wheels\ntorchvision\n")
    install(box, "-r", "requirements.txt")
    assert box.torch == "2.12.1+cpu" and box.index.requests + box.default.requests == []


def test_uvs_own_variable_names_the_backend_and_does_not_reach_uv(box):
    install(box.on("rtx3090"), "needs-torch", UV_TORCH_BACKEND="cu126")
    assert box.torch.endswith("+cu126")


def test_a_channel_serves_a_card_newer_than_any_release(box):
    machine = json.loads(Path(machine_file("rtx5090")).read_text())
    machine["gpus"][0].update(arch="15.0", name="Future card", pci_id=None)
    box.env["HATCH_TORCH_MACHINE"] = box.write("machine.json", json.dumps(machine))
    nightly = box.root / "mirror" / "nightly" / "cu132"
    for dist in world.future("2.99.0.dev20270101", "cu132"):
        if dist.name == "torch":
            box.write(nightly / dist.name / dist.filename, dist.content)
    box.env["HATCH_TORCH_INDEX"] = (box.root / "mirror").as_uri()
    explained = json.loads(box.ht("explain", "--channel", "nightly", "--json").stdout)
    assert explained["torch"] == "2.99.0.dev20270101"
    install(box, "--channel", "nightly", "needs-torch")
    assert box.torch == "2.99.0.dev20270101+cu132"


def test_an_install_that_was_killed_is_finished_by_running_it_again(either):
    box, asked, killed = either.on("rtx3090"), threading.Event(), threading.Event()
    box.venv()

    def stall(handler):
        if not handler.path.endswith(".whl"):
            return False
        asked.set()
        return killed.wait(60)

    box.index.override = stall
    command = [box.tool / "bin" / "hatch-torch", "install", "--no-verify"]
    process = subprocess.Popen(command, cwd=box.root, env=box.env, start_new_session=True)
    assert asked.wait(60)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    killed.set()
    box.index.override = None

    # As if it had got halfway through torch's files.
    (site,) = box.root.glob(".venv/lib/*/site-packages")
    half = torch_like("{torch}+{backend}".format(**planned(box)["choice"]))
    box.write(site / f"{half.stem}.dist-info" / "METADATA", half.metadata)
    box.write(site / "torch" / "version.py", half.files["torch/version.py"])
    install(box)
    assert "triton" in box.installed and (site / "torch" / "__init__.py").is_file()


def test_a_torch_that_has_lost_a_file_or_a_dependency_is_made_whole(either):
    box = either.on("rx7900")
    install(box)
    before, (site,) = box.installed, box.root.glob(".venv/lib/*/site-packages")
    shutil.rmtree(next(site.glob("triton_rocm-*")))
    (site / "torch" / "__init__.py").unlink()
    install(box)
    assert box.installed == before and (site / "torch" / "__init__.py").is_file()


@pytest.mark.old_torch
def test_an_old_repository_on_a_new_card_is_told_the_nearest_releases(box):
    box.write("requirements.txt", "torch==2.6.0\ntorchvision==0.21.0\nsix\n")
    result = install(box.on("rtx5090"), "-r", "requirements.txt", status=1)
    assert "torch==2.7.0 with torchvision==0.22.0" in result.stderr and box.installed == {}
    before = box.files()
    install(box, "-r", "requirements.txt", "--nearest")
    assert (box.torch, box.installed["torchvision"]) == ("2.7.0+cu128", "0.22.0+cu128")
    assert "six" in box.installed and box.files() == before

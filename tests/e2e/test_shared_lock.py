"""One committed lock for all hardware, under plain uv commands."""

import json
import os
import random
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hatch_torch.base.files import read_toml
from support.sandbox import machine_file, versions
from support.wheels import StandIn

SHARED = ["--shared-lock"]
MACHINES = {"cpu": "cpu", "gtx1080": "cu126", "rtx5090": "cu130", "rx7900": "rocm", "arc": "xpu"}
SHOW = "import torch, importlib.metadata as m; print(torch.__version__, m.version('torch'))"


@pytest.fixture
def team(box):
    box.project(["torch>=2.4", "needs-vision"], init=SHARED).uv("lock")
    return box.commit()


def imported(box, *options, **env):
    """The version of torch that `uv run` gives, which its metadata must agree with."""
    by_module, by_metadata = box.uv("run", *options, "python", "-c", SHOW, **env).stdout.split()
    assert by_module == by_metadata
    return by_module


@pytest.mark.main_job
def test_each_clone_gets_its_build_and_the_tree_stays_clean(team):
    team.env["HATCH_TORCH_INDEX"] = None
    for machine, backend in MACHINES.items():
        mate = team.clone(machine).on(machine)
        mate.uv("sync", "--locked")
        assert imported(mate, "--no-sync").startswith(f"2.14.1+{backend}")
        assert f"+{backend}" in mate.installed["torchvision"]
        assert "torchaudio" not in mate.installed
        tritons = [version for name, version in mate.installed.items() if "triton" in name]
        assert tritons == ["3.8.0"] * (backend != "cpu")
        assert mate.git("status", "--porcelain") == ""
    mate.assert_idle()
    checks = mate.verify("--static")
    assert (checks["build"]["status"], checks["record"]["status"]) == ("pass", "pass")
    assert json.loads(mate.ht("explain", "--json").stdout)["backend"] == "xpu"


def test_a_mac_gets_the_same_release_and_windows_its_own_build(team):
    team.on("mac-m3").uv("sync", "--locked", "--python-platform", "aarch64-apple-darwin")
    assert team.torch == "2.14.1"
    assert not (team.root / ".venv" / "torch-auto").exists()
    team.on("windows-rtx3090").uv("sync", "--locked", "--python-platform", "x86_64-pc-windows-msvc")
    assert team.torch.startswith("2.14.1+cu1")
    assert "nvidia-cublas" not in team.installed


def test_a_new_environment_or_another_card_is_noticed(team):
    assert imported(team.on("gtx1080")) == "2.14.1+cu126"
    team.forget_environment()
    assert imported(team) == "2.14.1+cu126"
    team.assert_idle()
    assert imported(team.on("rtx5090")) == "2.14.1+cu130"
    team.ht("use", "cpu")
    assert imported(team) == "2.14.1+cpu"
    assert len(list(team.root.glob(".venv/torch-auto/torch-*"))) == 2, "the one before is kept"

    moved = team.root.with_name("moved")
    (team.root / ".venv").rename(moved)
    assert "2.14.1+cpu" in team.run(moved / "bin" / "python", "-c", SHOW).stdout


def test_a_companion_that_comes_later_gets_torchs_backend_though_the_card_was_swapped(box):
    from support.driver import GTX_1080, RTX_5090, Driver

    box.env["HATCH_TORCH_MACHINE"] = None
    box.project(more='[dependency-groups]\nvision = ["torchvision"]\n', init=SHARED)
    Driver([GTX_1080]).install(box).uv("sync")
    Driver([RTX_5090]).install(box).uv("sync", "--group", "vision")
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")
    box.ht("sync", "--group", "vision")
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu130", "0.29.2+cu130")


def test_lost_files_are_named_and_come_back(team):
    team.uv("sync")
    shutil.rmtree(team.root / ".venv" / "torch-auto")
    assert "hatch-torch sync" in team.uv("run", "python", "-c", SHOW, status=1).stderr
    team.ht("sync")
    (module,) = team.root.glob(".venv/torch-auto/torch-*/lib/*/site-packages/torch/__init__.py")
    module.unlink()
    team.ht("sync")
    assert imported(team) == "2.14.1+cpu"


def test_a_folder_that_was_not_committed_stops_the_sync(team):
    shutil.rmtree(team.root / "torch-auto")
    assert "0-torch-routes" in team.uv("sync", status=None).stderr
    assert not [path for path in team.default.requests if "routes" in path]
    team.ht("sync")
    assert team.git("status", "--porcelain") == ""


def test_a_wrong_hash_stops_the_sync(team):
    wheel = r'(torch-2\.14\.1(?:\+|%2B)cpu-[^"]+", hash = "sha256:)\w+'
    team.write("uv.lock", re.sub(wheel, rf"\g<1>{'0' * 64}", team.read("uv.lock")))
    assert "Hash mismatch" in team.uv("sync", "--frozen", status=None).stderr
    assert team.torch is None


def test_another_environment(team):
    elsewhere = team.root.with_name("elsewhere")
    team.on("gtx1080").env["UV_PROJECT_ENVIRONMENT"] = elsewhere
    for forget in ([], [elsewhere], [elsewhere, team.root / ".torch"]):
        for folder in forget:
            shutil.rmtree(folder)
        team.uv("sync", "--locked")
        assert versions(elsewhere)["torch"] == "2.14.1+cu126"
    assert not (team.root / ".venv").exists()
    team.uv("sync")
    team.assert_idle()


def test_an_active_or_a_temporary_environment(team):
    assert imported(team.on("gtx1080"), "--isolated") == "2.14.1+cu126"
    shutil.rmtree(team.root / ".torch")
    active = team.root.with_name("active")
    team.uv("venv", active)
    assert imported(team, "--active", VIRTUAL_ENV=active) == "2.14.1+cu126"
    assert imported(team) == "2.14.1+cu126"


def test_offline_with_a_warm_cache(team):
    team.on("rx7900").uv("sync", "--locked")
    mate = team.clone("mate")
    mate.index.forget()
    mate.default.forget()
    mate.uv("sync", "--locked", "--offline")
    assert mate.index.requests + mate.default.requests == []
    assert mate.installed == team.installed


def test_eight_syncs_at_once(team):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: imported(team.on("gtx1080"), "--locked"), range(8)))
    assert found == ["2.14.1+cu126"] * 8


def test_a_workspace(box):
    member = '[project]\nname = "a-member"\nversion = "1"\ndependencies = ["needs-vision"]\n'
    box.write("a-member/pyproject.toml", member)
    tables = '[tool.uv.workspace]\nmembers = ["*"]\nexclude = ["src"]\n'
    box.on("gtx1080").project(["six"], tables, backend="", init=SHARED).uv("lock")
    assert imported(box, "--locked", cwd="a-member") == "2.14.1+cu126"
    box.uv("sync", "--locked", "--no-default-groups", "--package", "a-member")
    assert box.installed["torchvision"] == "0.29.2+cu126"
    box.uv("sync", "--locked")
    assert box.torch is None
    box.ht("remove")
    assert "torch-auto" not in box.read()


def test_conflicting_extras_of_the_users(box):
    tables = (
        '[project.optional-dependencies]\nold = ["torch", "numpy<2"]\nnew = ["torch", "numpy>=2"]\n'
    )
    tables += '[tool.uv]\nconflicts = [[{ extra = "old" }, { extra = "new" }]]\n'
    box.on("gtx1080").project([], tables, init=SHARED)
    for extra, numpy in (("old", "1.26.4"), ("new", "2.3.0")):
        box.uv("sync", "--extra", extra)
        found = [box.installed[name] for name in ("torch", "numpy", "nvidia-cublas")]
        assert found == ["2.14.1+cu126", numpy, "9.0"]


def test_a_package_that_a_backend_holds_back_is_the_backends_version(box):
    box.default.pages["simple"] += (
        extra := [
            StandIn("kernels", "1", requires=("triton",)),
            StandIn("kernels", "2", requires=("triton>=3.9",)),
        ]
    )
    try:
        box.on("gtx1080").project(["torch", "kernels"], init=SHARED).uv("sync", "--refresh")
    finally:
        del box.default.pages["simple"][-len(extra) :]
    assert (box.installed["kernels"], box.installed["triton"]) == ("1", "3.8.0")


def test_a_machine_that_the_lock_cannot_serve_is_told_both_ways_out(box):
    table = '[tool.hatch-torch]\nbackends = ["cpu", "cu126"]\n'
    box.on("rtx5090").project(more=table, init=SHARED)
    said = box.uv("sync", status=None).stderr
    assert all(text in said for text in ("RTX 5090", "hatch-torch sync", "BACKEND=cpu"))
    assert "has no xpu" in box.uv("sync", status=None, HATCH_TORCH_BACKEND="xpu").stderr
    assert imported(box, HATCH_TORCH_BACKEND="cpu").endswith("+cpu")


def test_requirements_from_uv_export_are_refused(team):
    team.write("../requirements.txt", team.uv("export", "--no-hashes").stdout)
    for install in (team.uv_pip, team.pip):
        said = install("install", "-r", "../requirements.txt", status=None).output
        assert "hatch-torch export" in said


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", "2"))))
def test_whatever_a_user_does_the_result_is_a_fresh_clones(team, seed):
    dice = random.Random(seed)
    card = team.write("../card.json", open(machine_file("cpu"), "rb").read())  # noqa: SIM115
    team.env["HATCH_TORCH_MACHINE"] = card

    def toggle(name):
        needs = " ".join(read_toml(team.root / "pyproject.toml")["project"]["dependencies"])
        team.uv("remove" if name in needs else "add", name)

    def pin_torch():
        pinned = dice.choice(["torch==2.12.1", "torch==2.13.0", "torch>=2.4"])
        team.write("pyproject.toml", re.sub(r'"torch[=>]=[\d.]+"', f'"{pinned}"', team.read()))
        team.ht("sync")

    actions = {
        "swap the card": lambda: shutil.copy(machine_file(dice.choice([*MACHINES])), card),
        "delete .venv": lambda: shutil.rmtree(team.root / ".venv", ignore_errors=True),
        "make .venv anew": lambda: team.uv("venv", "--clear"),
        "git clean": lambda: team.git("clean", "-qfdx", "-e", "/torch-auto"),
        "add or remove six": lambda: toggle("six"),
        "add or remove torchaudio": lambda: toggle("torchaudio"),
        "pin torch": pin_torch,
        "check out the first commit": lambda: team.git("checkout", "-q", first, "--", "."),
        "sync without torch": lambda: team.uv("sync", "--no-install-package", "torch"),
        "sync only the tool": lambda: team.uv("sync", "--only-group", "hatch-torch"),
        "sync for another backend": lambda: team.uv("sync", HATCH_TORCH_BACKEND="xpu"),
        "install another torch": lambda: team.uv_pip("install", "torch==2.11.0"),
        "run in isolation": lambda: team.uv("run", "--isolated", "python", "-V"),
        "upgrade": lambda: team.uv("sync", "--upgrade"),
    }
    first, done = team.git("rev-parse", "HEAD").strip(), []
    team.uv("sync")
    for number in range(3):
        for name in dice.sample(sorted(actions), 3):
            done.append(name)
            actions[name]()
        team.uv("sync", "--locked")
        fresh = team.commit().clone(f"fresh{number}")
        fresh.uv("sync", "--locked")
        assert team.installed == fresh.installed, done
        assert imported(team, "--no-sync") == fresh.torch, done


def test_the_hook_runs_on_the_python_of_the_environment(team):
    team.uv("sync")
    (wheel,) = team.root.glob(".venv/lib/*/site-packages/torch-*.dist-info/WHEEL")
    assert f"Tag: cp3{sys.version_info.minor}-none-any" in wheel.read_text()

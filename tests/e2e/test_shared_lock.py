"""One committed lock gives each machine its build, and never a wrong one with exit 0."""

# ruff: noqa: F401, F811 (the imported names are fixtures)

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import Server, send
from support.teams import SHOW, adopted_files, imported, index, team
from support.wheels import StandIn

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")

NEWEST = "2.16.0" if sys.version_info >= (3, 11) else "2.14.1"
BUILDS = {
    "cpu": f"{NEWEST}+cpu",
    "gtx1080": "2.14.1+cu126",
    "rtx3090-driver550": "2.14.1+cu126",
    "rtx5090": f"{NEWEST}+cu13",
    "rx7900": f"{min(NEWEST, '2.15.0')}+rocm",
    "arc": f"{NEWEST}+xpu",
}


@pytest.mark.main_job
def test_each_clone_gets_its_build_and_the_tree_stays_clean(team):
    team.env["HATCH_TORCH_INDEX"] = None
    for machine, build in BUILDS.items():
        mate = team.clone(machine).on(machine)
        mate.uv("sync", "--locked")
        found = imported(mate, "--no-sync")
        assert found.startswith(build)
        assert mate.installed["torchvision"].endswith(found.partition("+")[2])
        assert "torchaudio" not in mate.installed
        assert len([name for name in mate.installed if "triton" in name]) == (machine != "cpu")
        assert mate.git("status", "--porcelain") == ""
    mate.assert_idle()
    checks = mate.verify("--static")
    assert (checks["build"]["status"], checks["record"]["status"]) == ("pass", "pass")
    assert json.loads(mate.ht("explain", "--json").stdout)["backend"] == "xpu"


def test_the_lock_has_nothing_of_ours_and_any_machine_writes_the_same_files(team):
    names = set(re.findall(r'^name = "(.+)"', team.read("uv.lock"), re.MULTILINE))
    expected = "demo filelock needs-vision torch torchvision torch-auto torch-auto-plan"
    assert names == set(expected.split())
    other = team.elsewhere("other").on("gtx1080")
    other.project(["torch>=2.6", "needs-vision"], backend="").uv("lock")
    assert other.files() == team.files()
    assert "Nothing to change" in other.ht("init").stdout


@pytest.mark.new_torch
def test_macs_and_windows_get_their_own_builds(team):
    for machine, platform, build in (
        ("mac-m3", "aarch64-apple-darwin", "2.16.0"),
        ("windows-rtx3090", "x86_64-pc-windows-msvc", "2.16.0+cu132"),
    ):
        mate = team.clone(machine).on(machine)
        mate.uv("sync", "--locked", "--python-platform", platform)
        assert mate.torch == build
        assert "nvidia-cublas" not in mate.installed
    mate.on("mac-m1-macos14")
    assert json.loads(mate.ht("explain", "--json").stdout)["torch"] == "2.14.1"


def test_another_card_or_use_is_noticed(team):
    assert imported(team.on("gtx1080")) == "2.14.1+cu126"
    assert imported(team.on("rtx5090")).startswith(BUILDS["rtx5090"])
    team.ht("use", "cpu")
    assert imported(team) == BUILDS["cpu"]
    assert team.git("status", "--porcelain") == ""


def test_a_companion_that_comes_later_gets_torchs_backend_though_the_card_was_swapped(box):
    from support.driver import GTX_1080, RTX_5090, Driver

    box.env["HATCH_TORCH_MACHINE"] = None
    box.project(more='[dependency-groups]\nvision = ["torchvision"]\n', backend="")
    Driver([GTX_1080]).install(box).uv("sync")
    Driver([RTX_5090]).install(box).uv("sync", "--group", "vision")
    assert box.torch.partition("+")[2] == box.installed["torchvision"].partition("+")[2]
    box.ht("sync", "--group", "vision")
    assert box.torch.startswith(BUILDS["rtx5090"])
    assert "+cu13" in box.installed["torchvision"]


def test_lost_files_come_back(team):
    team.uv("sync")
    shutil.rmtree(team.root / ".venv" / "torch-auto")
    team.ht("sync")
    (module,) = team.root.glob(".venv/torch-auto/torch-*/lib/*/site-packages/torch/__init__.py")
    module.unlink()
    team.ht("sync")
    assert imported(team) == BUILDS["cpu"]


@pytest.mark.main_job
@pytest.mark.parametrize("flags", ["", "--locked", "--frozen", "--no-sources"])
def test_a_folder_that_was_not_committed_stops_the_sync(team, flags):
    shutil.rmtree(team.root / "torch-auto")
    assert "torch-auto" in team.uv("sync", *flags.split(), status=None).stderr
    assert team.torch is None


def test_init_brings_back_the_folder(team):
    shutil.rmtree(team.root / "torch-auto")
    assert "hatch-torch init" in team.ht("sync", status=1).stderr
    team.ht("init")
    assert team.git("status", "--porcelain") == ""


def test_a_stranger_cannot_fill_our_names(team):
    squatters = [StandIn(name, v) for name in ("torch-auto", "torch-auto-plan") for v in ("0", "9")]
    team.default.pages["simple"] += squatters
    try:
        team.uv("sync", "--no-sources", "--refresh", "--all-groups", status=None)
    finally:
        del team.default.pages["simple"][-len(squatters) :]
    assert team.installed == {}


@pytest.mark.main_job
@pytest.mark.parametrize("committed", ["uv.lock", "torch-auto"])
def test_a_commit_of_only_half_the_change_stops_the_sync(team, committed):
    team.uv("add", "--no-sync", "torch==2.12.1")
    team.git("add", "pyproject.toml", committed)
    team.git("commit", "-qm", "As an update bot would")
    mate = team.clone("mate")
    before = mate.files()
    for flag in ("--frozen", "--locked"):
        mate.uv("sync", flag, status=None)
        assert (mate.torch, mate.files()) == (None, before)
    mate.ht("sync")
    assert imported(mate, "--locked") == "2.12.1+cpu"
    assert mate.read("uv.lock") == team.read("uv.lock")


def assert_all_is_as_it_was(team):
    if sys.version_info < (3, 11):  # that lock has two releases, and the one in between had one
        assert "Run the command again" in team.uv("sync", status=None).stderr
    assert imported(team) == BUILDS["cpu"]
    assert team.git("status", "--porcelain") == ""


@pytest.mark.main_job
def test_a_failed_add_or_a_restored_lock_moves_nothing(team):
    team.uv("sync")
    team.uv("add", "pins-torch", "no-such-package", status=None)
    assert team.git("status", "--porcelain") == ""

    uninstallable = StandIn("only-for-windows", "1", "py3-none-win32", ("torch==2.12.1",))
    team.default.pages["simple"].append(uninstallable)
    try:
        team.uv("add", "only-for-windows", status=None)
    finally:
        team.default.pages["simple"].pop()
    assert_all_is_as_it_was(team)

    team.uv("add", "pins-torch")
    assert team.torch == "2.12.1+cpu"
    team.git("checkout", "pyproject.toml", "uv.lock")
    assert_all_is_as_it_was(team)


@pytest.mark.parametrize("needed", ["six", "pins-torch"])
def test_commands_that_only_look_write_nothing(team, needed):
    team.replace('"needs-vision"', f'"needs-vision", "{needed}"')
    before = team.files()
    team.uv("sync", "--locked", status=None)
    team.uv("lock", "--check", status=None)
    for command in (["lock", "--dry-run"], ["sync", "--dry-run"]):
        team.uv(*command, status=0 if needed == "six" else None)
    team.ht("sync", "--dry-run", status=0 if needed == "six" else None)
    assert (team.files(), team.torch) == (before, None)


def test_an_override_that_would_bypass_the_forwarder_is_refused(team):
    team.write("pyproject.toml", f'{team.read()}\n[tool.uv]\noverride-dependencies = ["torch"]\n')
    assert "override" in team.uv("sync", status=None).stderr
    assert team.torch is None


def test_a_wrong_hash_stops_the_sync(team):
    lock = f"torch-auto/builds/{BUILDS['cpu']}/uv.lock"
    team.write(lock, re.sub(r"sha256:\w+", f"sha256:{'0' * 64}", team.read(lock)))
    assert "Hash mismatch" in team.uv("sync", "--frozen", status=None).stderr
    assert team.torch is None


def test_offline_with_a_warm_cache(team):
    team.on("rx7900").uv("sync", "--locked")
    mate = team.clone("mate")
    mate.index.forget()
    mate.default.forget()
    mate.write(".env", "A=1\n")
    mate.uv("run", "--env-file", ".env", "--offline", "python", "-V")
    assert mate.index.requests + mate.default.requests == []
    assert mate.installed == team.installed


def test_eight_syncs_at_once(team):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: imported(team.on("gtx1080"), "--locked"), range(8)))
    assert found == ["2.14.1+cu126"] * 8


def test_uv_pips_own_settings_have_no_say(team):
    table = '[tool.uv.pip]\ntarget = "vendor"\npython-version = "3.13"\n'
    team.write("pyproject.toml", f"{team.read()}\n{table}")
    team.write("vendor/mine.py", "")
    assert imported(team) == BUILDS["cpu"]
    assert [path.name for path in (team.root / "vendor").iterdir()] == ["mine.py"]
    (wheel,) = team.root.glob(".venv/torch-auto/torch-*/lib/*/site-packages/torch-*/WHEEL")
    assert f"Tag: cp3{sys.version_info.minor}-" in wheel.read_text()


def test_requirements_from_uv_export_are_refused(team):
    team.write("requirements.txt", team.uv("export", "--no-hashes").stdout)
    for install in (team.uv_pip, team.pip):
        said = install("install", "-r", "requirements.txt", status=None).output
        assert "hatch-torch export" in said


def test_an_outage_or_an_offline_init_never_costs_the_builds(team):
    before = team.files()
    nowhere = Server(lambda handler: send(handler, 503))
    assert "503" in team.ht("sync", status=1, HATCH_TORCH_INDEX=nowhere.url).stderr
    nowhere.close()
    assert team.files() == before

    (team.root / "torch-auto/builds/2.14.1+cu126/uv.lock").unlink()
    assert "damaged" in team.ht("init", "--offline", status=1).stderr
    team.ht("init")
    assert team.files() == before

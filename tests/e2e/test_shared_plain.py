"""The shared lock's plain format, with a dependency group for each backend."""

import json
import re

import pytest

from hatch_torch.base.files import read_toml
from support import world
from support.server import Index

PLAIN = ["--shared-lock", "--plain"]
MACHINES = {"cpu": "cpu", "gtx1080": "cu126", "rtx5090": "cu13", "rx7900": "rocm", "arc": "xpu"}


@pytest.fixture
def team(box):
    box.project(["torch>=2.4", "needs-vision"], init=PLAIN).uv("lock")
    return box.commit()


def after_env(box, command, **options):
    script = f'eval "$("$0" env)" && {command}'
    return box.run("sh", "-c", script, box.tool / "bin" / "hatch-torch", **options)


def test_each_machine_picks_its_build_and_the_tree_stays_clean(team):
    backends = read_toml(team.root / "pyproject.toml")["tool"]["hatch-torch"]["backends"]
    assert re.fullmatch(r"cpu cu126 cu13\d rocm[\d.]+ xpu", " ".join(backends))
    for machine, backend in MACHINES.items():
        mate = team.clone(machine).on(machine)
        mate.ht("sync", "--locked")
        assert f"+{backend}" in mate.torch
        assert f"+{backend}" in mate.installed["torchvision"]
        assert "torchaudio" not in mate.installed
        assert len([name for name in mate.installed if "triton" in name]) == (backend != "cpu")
        assert mate.git("status", "--porcelain") == ""
        assert mate.verify("--static")["build"]["status"] == "pass"


def test_bare_uv_keeps_the_build_after_env_and_never_swaps_it_without(team):
    team.on("gtx1080").ht("sync", "--locked")
    after_env(team, "uv sync --locked && uv run python -V")
    assert team.torch == "2.14.1+cu126"
    for command in (["sync"], ["run", "python", "-V"]):
        assert "conflicts" in team.uv(*command, status=None).output
    assert team.torch == "2.14.1+cu126"
    team.env.update(json.loads(team.ht("env", "--json").stdout))
    team.assert_idle()


@pytest.mark.parametrize(
    "arguments",
    ["--no-default-groups", "--no-group docs", "--all-groups", "--only-group ml", "--only-dev"],
)
def test_sync_keeps_the_build_whichever_groups_are_asked_for(box, arguments):
    groups = '[dependency-groups]\ndev = ["torch"]\nml = ["torch"]\ndocs = ["six"]\n'
    box.on("gtx1080").project(more=groups, init=PLAIN)
    box.ht("sync", "--project", box.root, *arguments.split(), cwd="..")
    assert box.torch == "2.14.1+cu126"


def test_env_has_the_variables_that_the_build_needs(team):
    output = after_env(team.on("rx6700"), 'echo "[$HSA_OVERRIDE_GFX_VERSION]"').stdout
    assert output == "[10.3.0]\n"


def test_a_mac_gets_pypis_build(team):
    team.on("mac-m3").ht("sync", "--locked", "--python-platform", "aarch64-apple-darwin")
    assert "+" not in team.torch


def test_use_picks_for_another_machine(team):
    team.ht("use", "cu126")
    team.ht("sync", "--locked")
    assert team.torch == "2.14.1+cu126"
    team.ht("use", "cu118")
    assert "has no cu118" in team.ht("sync", "--locked", status=1).output


@pytest.mark.old_torch
def test_the_list_can_be_edited_and_refreshed(team):
    assert "Nothing to change" in team.ht("init").output
    text = re.sub(r"backends = \[.*\]", 'backends = ["cpu", "cu118"]', team.read())
    team.write("pyproject.toml", text)
    team.ht("init")
    assert not re.search("rocm|xpu|cu126", team.read())
    team.on("gtx1080").ht("sync")
    assert team.torch == "2.7.1+cu118"
    output = team.on("rtx5090").ht("sync", "--locked", status=1).output
    assert "RTX 5090" in output
    assert "hatch-torch init" in output


def test_deleting_the_list_brings_back_the_defaults(box):
    table = '[tool.hatch-torch]\nbackends = ["cu132"]\n'
    box.project(["torch<2.13"], table, init=PLAIN)
    box.replace('backends = ["cu132"]\n', "")
    box.ht("init")
    fresh = box.elsewhere("fresh").project(["torch<2.13"], init=PLAIN)
    ours, theirs = (read_toml(b.root / "pyproject.toml")["tool"] for b in (box, fresh))
    assert ours["hatch-torch"] == theirs["hatch-torch"]


@pytest.mark.new_torch
def test_uv_add_and_upgrade_work(team):
    team.index.pages["cpu"] += world.future("2.19.0", "cpu")
    after_env(team, "uv add --no-sync six && uv sync --upgrade-package torch")
    assert (team.torch, team.installed["six"]) == ("2.19.0+cpu", "9.0")


def test_nothing_reaches_the_wheel(box):
    box.project(init=None).uv("build", "--wheel", "-o", "../before")
    box.ht("init")
    box.uv("build", "--wheel", "-o", "../after")
    before, after = (next(box.root.glob(f"../{name}/*.whl")) for name in ("before", "after"))
    assert before.read_bytes() == after.read_bytes()


def test_a_default_index_with_only_this_platforms_wheels(box):
    foreign = re.compile("macosx|win_|aarch64")
    ours = [dist for dist in box.default.pages["simple"] if not foreign.search(dist.filename)]
    box.default = Index({"simple": ours}, missing=404)
    box.env["UV_DEFAULT_INDEX"] = f"{box.default.url}/simple"
    box.on("gtx1080").project(init=PLAIN).ht("sync")
    box.default.close()
    assert box.torch == "2.14.1+cu126"


@pytest.mark.new_torch
def test_several_platforms(box):
    table = '[tool.hatch-torch]\nplatforms = ["linux-x86_64", "windows-x86_64"]\n'
    box.project(more=table, init=PLAIN).uv("lock")
    box.on("windows-rtx3090").ht("sync", "--locked", "--python-platform", "x86_64-pc-windows-msvc")
    assert "+cu13" in box.torch


def test_a_gpu_outside_the_platforms_is_told(team):
    windows = ["--python-platform", "x86_64-pc-windows-msvc"]
    said = team.on("windows-rtx3090").ht("sync", "--locked", *windows).stderr
    assert "no builds for windows-x86_64" in said


@pytest.mark.old_torch
def test_a_narrowed_torch_names_the_command(team):
    team.replace('"torch>=2.4"', '"torch==2.8.0"')
    assert "`hatch-torch init`" in team.ht("sync", status=None).stderr


def test_a_group_of_the_users_is_never_overwritten(box):
    box.project(more='[dependency-groups]\ntorch-cpu = ["six"]\n', init=None)
    before = box.files()
    assert "your dependency group torch-cpu" in box.ht("init", *PLAIN, status=1).stderr
    assert box.files() == before


def test_the_graph_has_a_say(box):
    box.on("gtx1080").project(["pins-torch"], init=PLAIN).ht("sync")
    assert box.torch == "2.12.1+cu126"

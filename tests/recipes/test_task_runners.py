"""tox, nox, hatch and GitHub Actions, each with the file that the manual gives."""

import re
import shutil

import pytest

from support import other_tools
from support.manual import blocks
from support.tools import ROOT

FOR_THE_CARD = "2.14.1+cu126"
WORKFLOW = ROOT / "examples" / "github-actions.yml"


def imported(box):
    """The torch that each run of the project's tests had."""
    return box.read("tested.txt").split()


def test_tox_with_a_shared_lock(locked):
    locked.write("tox.ini", blocks("recipes.md#use-tox")[0])
    locked.run("tox")
    assert imported(locked) == [FOR_THE_CARD]


def test_tox_with_the_hook(hooked):
    hooked.write("tox.ini", blocks("recipes.md#use-tox")[1])
    hooked.run("tox", TOX_DISABLED_EXTERNAL_PLUGINS="tox-uv")
    assert imported(hooked) == [FOR_THE_CARD]


@pytest.mark.parametrize(("project", "block"), [("locked", 0), ("hooked", 1)])
def test_nox(request, project, block):
    box = request.getfixturevalue(project)
    box.write("noxfile.py", blocks("recipes.md#use-nox")[block])
    box.run("nox")
    assert imported(box) == [FOR_THE_CARD]


def test_hatch_run_and_hatch_test_after_a_plain_init(box):
    box.project()
    shown = box.run("hatch", "run", "python", "-c", "import torch; print(torch.__version__)")
    assert shown.stdout.split() == [FOR_THE_CARD]
    box.run("hatch", "test")
    assert imported(box) == [FOR_THE_CARD]


def test_a_hatch_matrix_over_backends(hooked):
    matrix, command = blocks("recipes.md#use-hatch")
    hooked.write("pyproject.toml", f"{hooked.read()}\n{matrix}")
    hooked.run("bash", "-ec", command)
    assert [version.partition("+")[2] for version in imported(hooked)] == ["cpu", "cu126"]


def steps(job):
    text = re.search(rf"(?ms)^  {job}:\n(.*?)(^  \w+:$|\Z)", WORKFLOW.read_text())[1]
    return re.findall(r"- run: (.*)", text)


def test_the_workflow_is_valid(box):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    actionlint = other_tools.from_conda_forge("actionlint") / "bin" / "actionlint"
    assert box.run(actionlint, WORKFLOW).output == ""


def test_the_workflows_steps(locked):
    runner = locked.commit().clone("runner").on("cpu")
    runner.run("bash", "-ec", "\n".join(steps("cpu")))
    assert [version.partition("+")[2] for version in imported(runner)] == ["cpu"]

    sync, check, _ = steps("gpu")
    assert "GPU" in runner.run("bash", "-ec", check, status=1).stdout
    runner.on("gtx1080").run("bash", "-ec", sync)
    assert runner.torch == FOR_THE_CARD


def test_the_workflow_catches_a_bot_that_leaves_out_the_folder(locked):
    locked.commit().uv("add", "--no-sync", "torch<2.13")
    locked.git("commit", "-qm", "An update", "pyproject.toml", "uv.lock")
    runner, (sync, _) = locked.clone("runner"), steps("cpu")
    assert "commit both" in runner.run("bash", "-ec", sync, status=None).stderr
    runner.ht("sync")
    runner.run("bash", "-ec", sync)
    assert runner.torch == "2.12.1+cu126"

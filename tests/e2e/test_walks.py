"""Whatever a user does, a fresh clone on other hardware syncs under --locked."""

# ruff: noqa: F401, F811 (the imported names are fixtures)

import os
import random
import re
import shutil

import pytest

from hatch_torch.base.files import read_toml
from support.sandbox import machine_file
from support.teams import adopted_files, imported, index, team

MACHINES = {"cpu": "cpu", "gtx1080": "cu126", "rtx5090": "cu13", "rx7900": "rocm", "arc": "xpu"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", "3"))))
def test_a_random_walk(team, seed):
    dice = random.Random(seed)
    card = shutil.copy(machine_file("cpu"), team.root.with_name("card.json"))
    team.env["HATCH_TORCH_MACHINE"] = card

    def toggle(name):
        needs = read_toml(team.root / "pyproject.toml")["project"]["dependencies"]
        team.uv(*(["remove"] if name in needs else ["add", "--raw"]), name)

    def pin_torch():
        pinned = dice.choice(["torch<2.13", "torch<2.14", "torch>=2.6"])
        team.write("pyproject.toml", re.sub(r'"torch[<>]=?[\d.]+"', f'"{pinned}"', team.read()))

    actions = {
        "swap the card": lambda: shutil.copy(machine_file(dice.choice([*MACHINES])), card),
        "delete .venv": lambda: shutil.rmtree(team.root / ".venv", ignore_errors=True),
        "make .venv anew": lambda: team.uv("venv", "--clear"),
        "git clean": lambda: team.git("clean", "-qfdx"),
        "add or remove six": lambda: toggle("six"),
        "add or remove torchaudio": lambda: toggle("torchaudio"),
        "add or remove a pin": lambda: toggle("pins-torch"),
        "a failed add": lambda: team.uv("add", "no-such-package", status=None),
        "edit torch's range": pin_torch,
        "go back to the first commit": lambda: team.git("checkout", "-q", first, "--", "."),
        "take the first uv.lock": lambda: team.git("checkout", "-q", first, "--", "uv.lock"),
        "delete uv.lock": lambda: (team.root / "uv.lock").unlink(missing_ok=True),
        "sync without torch": lambda: team.uv("sync", "--no-install-package", "torch"),
        "sync for another backend": lambda: team.uv("sync", HATCH_TORCH_BACKEND="xpu"),
        "run in isolation": lambda: team.uv("run", "--isolated", "python", "-V"),
        "lock": lambda: team.uv("lock"),
        "upgrade": lambda: team.uv("sync", "-qU"),
        "upgrade torch": lambda: team.uv("lock", "-Ptorch"),
    }
    first, done = team.git("rev-parse", "HEAD").strip(), []
    team.uv("sync")
    for number in range(2):
        for name in dice.sample(sorted(actions), 4):
            done.append(name)
            print(name)
            actions[name]()
        here = imported(team)
        assert here == team.torch, done
        team.uv("sync", "--locked")  # `uv run` removes nothing

        machine = dice.choice([*MACHINES])
        fresh = team.commit().clone(f"fresh{number}").on(machine)
        assert f"+{MACHINES[machine]}" in imported(fresh, "--locked"), done
        fresh.env["HATCH_TORCH_MACHINE"] = card
        fresh.uv("sync", "--locked")
        assert fresh.installed == team.installed, done
        assert fresh.git("status", "--porcelain") == "", done

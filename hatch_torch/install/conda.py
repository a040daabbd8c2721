"""Repair conda's packages with conda, since pip would overwrite them without conda knowing."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NoReturn

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.install.actions import Command
from hatch_torch.model.backends import toolkit
from hatch_torch.model.results import Choice
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import KINDS, Mend

_TORCH = ("pytorch", "libtorch")
_HOLDS_THE_BUILD = {"pytorch-cpu", "pytorch-gpu", "cpuonly"}
_BUILDS = {"cuda": "*cuda*", "cpu": "*cpu*", "mps": "*cpu*"}


def owns(facts: Facts, name: str) -> bool:
    """Return whether conda installed a package. A missing one is conda's if torch is."""
    package = facts.environment.packages.get(name)
    return package.installer == "conda" if package else facts.is_condas


def _installed(facts: Facts) -> set[str]:
    records = Path(facts.environment.prefix, "conda-meta").glob("*.json")
    return {record.name.rsplit("-", 2)[0] for record in records}


def _program() -> str | None:
    named = filter(None, map(os.environ.get, ("CONDA_EXE", "MAMBA_EXE")))
    return next(filter(None, map(shutil.which, [*named, "conda", "mamba", "micromamba"])), None)


def _is_pixis(prefix: str) -> bool:
    return Path(prefix, "conda-meta", "pixi").exists()


def refuse_companions(prefix: str, torch: Torch, companions: list[str]) -> NoReturn:
    """Raise an error with the command that adds these companions beside conda's torch."""
    install = ["install", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
    command = [_program() or "conda", *install, f"pytorch={torch.release}", *companions]
    if _is_pixis(prefix):
        command = ["pixi", "add", *companions]
    raise HatchTorchError(
        f"conda installed this torch, and wheels of {' and '.join(companions)} are built for "
        "another. Nothing was installed. Run this, and then try again:\n"
        f"  {processes.shown(command)}"
    )


def commands(facts: Facts, torch: Torch, mend: Mend) -> list[Command]:
    """Return the conda commands for a repair. Raise an error under pixi, or without conda."""
    prefix, program = facts.environment.prefix, _program()
    if _is_pixis(prefix):
        raise HatchTorchError(
            "pixi manages this environment. Run `pixi reinstall`, or change torch in its manifest."
        )
    steps = _to_change_torch(facts) if mend.other_torch else _around(facts, torch, mend)
    found = [
        [program or "conda", verb, "--yes", "--prefix", prefix, *rest] for verb, *rest in steps
    ]
    if not program:
        lines = "\n  ".join(map(processes.shown, found))
        raise HatchTorchError(f"conda installed this torch, and is not on PATH. Run:\n  {lines}")
    return found


def _to_change_torch(facts: Facts) -> list[Command]:
    install = ["install", "--channel", "conda-forge", *_other_build(facts)]
    holding = sorted(_installed(facts) & _HOLDS_THE_BUILD)
    return [["remove", "--force", *holding], install] if holding else [install]


def _around(facts: Facts, torch: Torch, mend: Mend) -> list[Command]:
    """Return the steps that repair packages and keep torch's release."""
    steps = []
    # conda does not know that pip has taken one of its packages away.
    gone = {one.pin.name for one in mend.install} - set(facts.environment.packages)
    damaged = {*mend.reinstall, *gone, *(_TORCH if "torch" in mend.reinstall else ())}
    if again := sorted(damaged & _installed(facts)):
        steps.append(["install", "--force-reinstall", *again])
    if others := [f"{pin.name}{pin.spec}" for pin, _ in mend.install if pin.name not in again]:
        steps.append(["install", f"pytorch={torch.release}", *others])
    if not mend.remove:
        return steps
    downloads = [[*step, "--download-only"] for step in steps]  # before anything is removed
    return [*downloads, ["remove", "--force", *mend.remove], *steps]


def _other_build(facts: Facts) -> list[str]:
    """Return conda's specs for the build of torch that suits this machine."""
    ideal = facts.ideal
    if not isinstance(ideal, Choice):
        raise ideal
    if ideal.device not in _BUILDS:
        raise HatchTorchError(
            f"conda has no {KINDS[ideal.device]} build of torch. Run `conda remove pytorch`, and "
            "then this again, which installs PyTorch's own wheel."
        )
    minor = ideal.torch.rpartition(".")[0]
    specs = [f"pytorch={minor}.*={_BUILDS[ideal.device]}"]
    if ideal.device == "cuda":
        # conda goes by the driver alone, and each new CUDA drops old cards.
        specs.append(f"cuda-version<{toolkit(ideal.backend)[0] + 1}")
    return specs

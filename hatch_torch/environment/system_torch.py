"""A torch that lies outside an environment: a container's, a module's or the interpreter's own."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from hatch_torch.base import processes
from hatch_torch.base.files import read_bytes
from hatch_torch.environment import trial_run
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import Torch, find_torch
from hatch_torch.environment.package import Package

_IMPORT_SECONDS = 300  # a cluster's file system can be that slow


class Outcome(NamedTuple):
    """What came of importing a torch, and of computing with it."""

    error: str = ""
    code: tuple[str, ...] = ()  # such as sm_86, compute_90 or gfx1100
    has_computed: bool = False  # on a GPU


class SystemTorch(NamedTuple):
    """A torch, with the environment in which its companions and dependencies are found."""

    torch: Torch
    environment: Environment
    variables: dict[str, str] | None = None  # those of a process that sees it, if not our own

    def __str__(self) -> str:
        return f"torch {self.torch.version} in {self.torch.folder.parent}"

    @classmethod
    def seen_by(
        cls, interpreter: str, variables: dict[str, str] | None = None
    ) -> SystemTorch | None:
        """Return the torch that an interpreter imports, if it has one."""
        environment = Environment.of(interpreter, variables)
        torch = find_torch(environment) if "torch" in environment.packages else None
        return cls(torch, environment, variables) if torch else None

    def is_outside(self, prefix: str | Path) -> bool:
        """Return whether it is not installed in the environment at `prefix`."""
        return is_outside(self.environment.packages["torch"], prefix)

    def try_on(self, device: str) -> Outcome:
        """Import it in a child process, and compute on `device` unless that is the CPU."""
        command = [self.environment.interpreter, trial_run.__file__, device]
        result = processes.capture(command, seconds=_IMPORT_SECONDS, env=self.variables)
        try:
            answer = json.loads(result.stdout.splitlines()[-1])
            return Outcome(answer["error"], tuple(answer["code"]), answer["has_computed"])
        except (ValueError, TypeError, KeyError, IndexError):
            detail = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
            return Outcome(f"fails at import ({detail})")


def is_outside(package: Package, prefix: str | Path) -> bool:
    """Return whether a package is not part of the environment at `prefix`, even through a link."""
    site = package.site
    return not (
        site.is_relative_to(prefix) or site.resolve().is_relative_to(Path(prefix).resolve())
    )


def on_pythonpath(pythonpath: str | None) -> Path | None:
    """Return the folder of a torch on PYTHONPATH, which Python imports ahead of any other."""
    folders = (Path(place, "torch") for place in (pythonpath or "").split(os.pathsep) if place)
    return next((folder for folder in folders if os.path.isfile(folder / "version.py")), None)


def sees_system_packages(prefix: str | Path) -> bool:
    """Return whether a virtual environment was made with `--system-site-packages`."""
    path = Path(prefix, "pyvenv.cfg")
    text = read_bytes(path) if path.is_file() else b""
    return bool(re.search(rb"(?mi)^include-system-site-packages *= *true", text))


def whose(torch: Torch, environment: Environment) -> str:
    """Return a sentence on where a torch comes from, or nothing if it is the environment's own."""
    package = environment.packages.get("torch")
    if package is None or environment.extends or not is_outside(package, environment.prefix):
        return ""
    is_on_the_path = on_pythonpath(os.environ.get("PYTHONPATH")) == torch.folder
    way = "inherited through PYTHONPATH" if is_on_the_path else "the system's"
    return f"It is {way}, from {torch.folder.parent}."

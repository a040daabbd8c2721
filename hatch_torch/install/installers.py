"""What is to change in an environment, and each installer's commands for it."""

from __future__ import annotations

import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.environment import Environment
from hatch_torch.resolve.pinning import Pin
from hatch_torch.uv.runner import uv_on_hand

Command = list[str]


@dataclass(frozen=True)
class InstallPlan:
    install: dict[str, Pin] = field(default_factory=dict)  # by name; a lock takes them as upgrades
    reinstall: Sequence[str] = ()  # these may be damaged although their versions are right
    uninstall: Sequence[str] = ()  # first of all
    wheels_only: Sequence[str] = ()  # these are never built from source
    with_dependencies: bool = True
    arguments: Sequence[str] = ()  # more for the install, such as requirements files


class Installer(Protocol):
    def commands(self, plan: InstallPlan) -> list[Command]: ...


def find_uv() -> str:
    uv = uv_on_hand()
    if not uv:
        raise HatchTorchError("uv is not on PATH. Install it, for example with `pip install uv`.")
    return uv


def installer_for(environment: Environment) -> Installer:
    """For an environment that no lock describes."""
    only_pip = "pip" in environment.packages and not uv_on_hand()
    if only_pip or environment.installer == "pip":
        return Pip(environment)
    return UvPip(environment)


def _uv_uninstall(environment: Environment, plan: InstallPlan) -> list[Command]:
    command = [find_uv(), "pip", "uninstall", "--python", environment.interpreter]
    return [[*command, *plan.uninstall]] if plan.uninstall else []


def _uv_reinstall_options(plan: InstallPlan) -> list[str]:
    return [f"--reinstall-package={name}" for name in plan.reinstall]


def _install_arguments(plan: InstallPlan) -> list[str]:
    """As both pip and `uv pip` take them."""
    options = [f"--only-binary={name}" for name in plan.wheels_only]
    if not plan.with_dependencies:
        options.append("--no-deps")
    return [*options, *map(str, plan.install.values()), *plan.arguments]


def our_command() -> Command:
    """The project's environment need not have one."""
    script = shutil.which("hatch-torch", path=sysconfig.get_path("scripts"))
    return [script] if script else [sys.executable, "-m", "hatch_torch"]


@dataclass(frozen=True)
class UvSync:
    environment: Environment
    root: Path
    options: Sequence[str] = ()
    is_adopted: bool = False  # then `hatch-torch sync` knows what else uv must be told

    def commands(self, plan: InstallPlan) -> list[Command]:
        options = [*_uv_reinstall_options(plan), *self.options]
        options += [f"--upgrade-package={pin.name}{pin.spec}" for pin in plan.install.values()]
        if self.environment.is_at(sys.prefix):
            # We are running from it, and Windows cannot remove a running program.
            options.append("--no-install-package=hatch-torch")
        # With another Python in mind, uv would delete the environment and make a new one.
        where = ["--project", str(self.root), "--python", self.environment.interpreter]
        program = our_command() if self.is_adopted else [find_uv()]
        sync = [*program, "sync", *where, "--inexact", *options]
        return [*_uv_uninstall(self.environment, plan), sync]


@dataclass(frozen=True)
class UvPip:
    environment: Environment

    def commands(self, plan: InstallPlan) -> list[Command]:
        commands = _uv_uninstall(self.environment, plan)
        if plan.install or plan.arguments:
            install = [find_uv(), "pip", "install", "--python", self.environment.interpreter]
            commands.append([*install, *_uv_reinstall_options(plan), *_install_arguments(plan)])
        return commands


@dataclass(frozen=True)
class Pip:
    environment: Environment

    def commands(self, plan: InstallPlan) -> list[Command]:
        pip = [self.environment.interpreter, "-m", "pip"]
        commands = []
        if plan.uninstall:
            commands.append([*pip, "uninstall", "--yes", *plan.uninstall])
        # pip cannot force one package without forcing all that it depends on.
        if forced := self._to_force(plan):
            commands.append([*pip, "install", "--force-reinstall", "--no-deps", *forced])
        has_more = plan.install and (plan.with_dependencies or len(forced) < len(plan.install))
        if has_more or plan.arguments:
            commands.append([*pip, "install", *_install_arguments(plan)])
        return commands

    def _to_force(self, plan: InstallPlan) -> list[str]:
        """Those to reinstall that pip would leave as they are."""
        forced = []
        for name in plan.reinstall:
            version = self.environment.packages[name].version
            pin = plan.install.get(name, Pin(name, f"=={version}"))
            if pin.is_met_by(version):
                forced.append(str(pin))
        return forced

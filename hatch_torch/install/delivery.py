"""Handing an order to uv where there is one, and else to pip."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.environment import Environment
from hatch_torch.install.installers import Command, Installer, InstallPlan, Pip, UvPip
from hatch_torch.install.order import Order
from hatch_torch.project.requirements_file import write_lines
from hatch_torch.project.settings import UV_BACKEND, Settings
from hatch_torch.project.wishlist import Wish, Wishlist
from hatch_torch.uv.runner import uv_on_hand

logger = logging.getLogger(__name__)


def installer_name(environment: Environment) -> str:
    if uv_on_hand():
        return "uv"
    if "pip" in environment.packages:
        return "pip"
    raise HatchTorchError(
        f"uv is not on PATH, and {environment.prefix} has no pip. Install uv, or run "
        f"`{processes.shown([environment.interpreter, '-m', 'ensurepip'])}`."
    )


class Delivery:
    """Each action returns the status of the first command that fails."""

    def __init__(
        self, order: Order, wishlist: Wishlist, environment: Environment, settings: Settings
    ) -> None:
        self.order, self.options = order, wishlist.options
        self.environment, self.offline = environment, settings.offline

    @property
    def _by_uv(self) -> bool:
        return installer_name(self.environment) == "uv"

    def _installer(self, environment: Environment) -> Installer:
        return UvPip(environment) if self._by_uv else Pip(environment)

    def rehearse(self) -> int:
        """Only by uv, since pip would download every wheel."""
        if self.order.is_empty or not self._by_uv:
            return 0
        with tempfile.TemporaryDirectory() as folder:
            (command,) = self._commands(Path(folder))
            return self._call([*command, "--dry-run"])

    def carry_out(self) -> int:
        with tempfile.TemporaryDirectory() as folder:
            return self._call_all(self._commands(Path(folder)))

    def clear_up(self) -> int:
        from hatch_torch.install.leftovers import plan_for_leftovers  # with the verifier

        environment = self.environment.read_again()
        plan = plan_for_leftovers(environment, offline=self.offline)
        return self._call_all(self._installer(environment).commands(plan))

    def _commands(self, folder: Path) -> list[Command]:
        order, installer = self.order, self._installer(self.environment)
        wishes = [wish for wish in order.wishes if not wish.entry.is_constraint]
        constraints = [wish for wish in order.wishes if wish.entry.is_constraint]

        commands, arguments = [], []
        if not self._by_uv and (hashed := self._hashed(wishes, constraints)):
            file = write_lines(folder / "hashed.txt", [*self.options, *hashed])
            commands += installer.commands(
                InstallPlan(with_dependencies=False, arguments=["-r", file])
            )
        if lines := [*self.options, *self._lines(wishes)]:
            arguments += ["-r", write_lines(folder / "requirements.txt", lines)]
        if limits := [*self._lines(constraints), *order.limits]:
            arguments += ["-c", write_lines(folder / "constraints.txt", limits)]
        pins = {pin.name: pin for pin in order.required}
        return commands + installer.commands(
            InstallPlan(pins, order.reinstall, arguments=arguments)
        )

    def _lines(self, wishes: Sequence[Wish]) -> list[str]:
        return [str(wish.entry) if self._by_uv else wish.line for wish in wishes]

    def _hashed(self, wishes: Sequence[Wish], constraints: Sequence[Wish]) -> list[str]:
        """These go first, on their own: given one hash, pip wants one for all that torch brings."""
        needed = {*self.order.graph, *(wish.name for wish in wishes)}
        counting = [*wishes, *(wish for wish in constraints if wish.name in needed)]
        return [str(wish.entry) for wish in counting if wish.entry.hashes]

    def _call_all(self, commands: list[Command]) -> int:
        return next(filter(None, map(self._call, commands)), 0)

    def _call(self, command: Command) -> int:
        logger.debug("Running %s", processes.shown(command))
        # With that variable, uv would ask the PyTorch index for other names too.
        env = {name: value for name, value in os.environ.items() if name != UV_BACKEND}
        if self.offline:
            env.update(UV_OFFLINE="1", PIP_NO_INDEX="1")
        # stdout is kept for the report, and a notebook's sys.stderr is no file.
        status = subprocess.call(command, env=env, stdout=sys.__stderr__)
        return 128 - status if status < 0 else status

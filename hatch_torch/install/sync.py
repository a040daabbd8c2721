"""`uv sync` for this machine, and the variables that its build needs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.variables import is_set
from hatch_torch.deliver import shared_lock
from hatch_torch.deliver.planner import KEEP_VERSION
from hatch_torch.environment.environment import Environment
from hatch_torch.install.installers import find_uv
from hatch_torch.project import folder
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.project import Project
from hatch_torch.project.remembered import remember
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver


class SyncArguments:
    """The arguments for `uv sync`, as far as they matter to us."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)

    def _value(self, *flags: str) -> str | None:
        parts = [part for word in self.words for part in word.split("=", 1)]
        return next((value for flag, value in pairwise(parts) if flag in flags), None)

    @property
    def folder(self) -> Path:
        """Where uv will look for the project."""
        directory = self._value("--directory") or os.environ.get("UV_WORKING_DIR", ".")
        return Path(directory, self._value("--project") or os.environ.get("UV_PROJECT", ""))

    @property
    def python(self) -> str | None:
        return self._value("-p", "--python")

    @property
    def offline(self) -> bool:
        return "--offline" in self.words

    @property
    def may_change_the_lock(self) -> bool:
        by_flag = "--locked" in self.words or "--frozen" in self.words
        return not (by_flag or is_set("UV_LOCKED") or is_set("UV_FROZEN"))

    @property
    def upgrades(self) -> bool:
        return any(word.startswith(("-P", "-U", "--upgrade")) for word in self.words)


def _project_python(project: Project, asked: str | None = None) -> str | None:
    """The Python that uv will use, which need not be the one that runs this command."""
    uv = shutil.which("uv")
    if not uv:
        return None
    command = [uv, "python", "find", asked] if asked else [uv, "python", "find"]
    found = processes.capture(command, cwd=project.workspace.root, seconds=60)
    try:
        return None if found.returncode else Environment.of(found.stdout.strip()).python
    except HatchTorchError:  # uv says what is wrong with it
        return None


def variables(project: Project) -> dict[str, str]:
    """Makes no request, since a shell may ask at every prompt."""
    settings = project.settings(offline=True)
    checkout = Checkout(project, settings, _project_python(project))
    if project.layout is Layout.SHARED_LOCK:
        picked = shared_lock.pick(checkout)
        return {
            **shared_lock.Groups.of(project, picked).variables,
            **(picked.env if picked else {}),
        }
    if settings.backend == "none":
        return {}
    if locked := locked_choice(checkout):
        return locked.env
    requirements = Requirements.of_checkout(checkout)
    return Resolver.of(settings).resolve(requirements, checkout.machine).choice.env


def sync(project: Project, arguments: SyncArguments) -> int:
    """Returns uv's exit status."""
    uv = find_uv()
    settings = project.settings(offline=arguments.offline)
    checkout = Checkout(project, settings, _project_python(project, arguments.python))
    if project.layout is Layout.SHARED_LOCK:
        return _sync_shared_lock(uv, checkout, arguments)
    return _sync_through_the_hook(uv, checkout, arguments)


def _sync_shared_lock(uv: str, checkout: Checkout, arguments: SyncArguments) -> int:
    project = checkout.project
    if arguments.may_change_the_lock:
        lock = [uv, "lock", "--quiet", f"--project={project.root}"]
        if status := processes.call([*lock, "--offline"] if checkout.settings.offline else lock):
            return status
    choice = shared_lock.pick(checkout)  # the first to read the lock
    if choice and checkout.settings.backend == "auto":
        remember(project.root, checkout.noting_the_gpu(choice))
    groups = shared_lock.Groups.of(project, choice)
    return processes.call([uv, "sync", *arguments.words, *groups.options(arguments.words)])


def _sync_through_the_hook(uv: str, checkout: Checkout, arguments: SyncArguments) -> int:
    root, command = checkout.project.root, [uv, "sync", *arguments.words]
    if _must_change_backend(checkout):
        folder.ask_again(root)
        if arguments.may_change_the_lock and not arguments.upgrades:
            # One sync with the locked version pinned, and then one that takes the pin out.
            status = processes.call(command, variables={KEEP_VERSION: "1"})
            folder.ask_again(root)
            if status:
                return status
    return processes.call(command)


def _must_change_backend(checkout: Checkout) -> bool:
    if checkout.settings.backend in ("locked", "none") or checkout.wants_fresh_choice:
        return False
    return checkout.locked_torch is not None and locked_choice(checkout) is None

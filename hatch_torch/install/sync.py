"""`uv sync` for this machine, and the variables that its build needs."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.variables import is_set
from hatch_torch.deliver import in_place, routes_version, shared_lock
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.deliver.uv_command import KEEP_VERSION, SYNC_ARGUMENTS, UvCommand
from hatch_torch.environment.discover import find_environment
from hatch_torch.install import forwarded
from hatch_torch.install.damage import damaged_packages
from hatch_torch.install.in_place import sync_in_place
from hatch_torch.install.installers import find_uv
from hatch_torch.project import folder
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.python import project_python
from hatch_torch.project.remembered import read_last, remember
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
    def command(self) -> UvCommand:
        return UvCommand(
            Invocation.parse(["uv", "sync", *self.words], Path.cwd()), is_our_sync=True
        )

    @property
    def for_the_build(self) -> dict[str, str]:
        return {SYNC_ARGUMENTS: json.dumps([os.getcwd(), *self.words])}

    @property
    def upgrades(self) -> bool:
        return any(word.startswith(("-P", "-U", "--upgrade")) for word in self.words)


def variables(project: Project) -> dict[str, str]:
    """Makes no request, since a shell may ask at every prompt."""
    settings = project.settings(offline=True)
    checkout = Checkout(project, settings, project_python(project))
    if project.layout is Layout.SHARED_LOCK:
        picked = shared_lock.pick(checkout)
        return {
            **shared_lock.Groups.of(project, picked).variables,
            **(picked.env if picked else {}),
        }
    if settings.backend == "none":
        return {}
    if project.layout is Layout.IN_PLACE:
        return in_place.pick(checkout).choice.env
    if locked := locked_choice(checkout):
        return locked.env
    requirements = Requirements.of_checkout(checkout)
    return Resolver.of(settings).resolve(requirements, checkout.machine).choice.env


class Synced(NamedTuple):
    status: int  # uv's
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def sync(project: Project, arguments: SyncArguments) -> Synced:
    uv = find_uv()
    settings = project.settings(offline=arguments.offline)
    checkout = Checkout(project, settings, project_python(project, arguments.python))
    run = _sync_shared_lock if project.layout is Layout.SHARED_LOCK else _sync_through_the_hook
    if project.layout is Layout.IN_PLACE:
        run = _sync_in_place
    synced = run(uv, checkout, arguments)
    if synced.status == 0 and (damaged := _damaged(project, arguments)):
        again = [f"--reinstall-package={name}" for name in damaged]
        synced = run(uv, checkout, SyncArguments([*arguments.words, *again]))
    return synced


def _damaged(project: Project, arguments: SyncArguments) -> list[str]:
    """When uv removes a package, it also removes the files that its successor shares with it."""
    if {"--dry-run", "--check", "--active"} & set(arguments.words):
        return []
    venv = project.workspace.root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    try:
        return damaged_packages(find_environment(str(venv)))
    except HatchTorchError:
        return []


def _sync_in_place(uv: str, checkout: Checkout, arguments: SyncArguments) -> Synced:
    return Synced(*sync_in_place(uv, checkout, arguments))


def _sync_shared_lock(uv: str, checkout: Checkout, arguments: SyncArguments) -> Synced:
    project = checkout.project
    if arguments.may_change_the_lock:
        lock = [uv, "lock", "--quiet", f"--project={project.root}"]
        options = [o for o in arguments.command.lock_options if not o.startswith("--upgrade")]
        if checkout.settings.offline:
            options.append("--offline")
        if status := processes.call([*lock, *options]):
            advice = "If torch's requirements have changed, `hatch-torch init` routes them anew."
            return Synced(status, [] if project.shared_table.forwards else [advice])
    # Nothing has read the lock before this.
    if project.shared_table.forwards:
        choice = forwarded.prepare(checkout, arguments.words)
    else:
        choice = shared_lock.pick(checkout)
    if choice and checkout.settings.backend == "auto":
        remember(project.root, checkout.noting_the_gpu(choice))
    groups = shared_lock.Groups.of(project, choice)
    command = [uv, "sync", *arguments.words, *groups.options(arguments.words)]
    status = processes.call(command, variables=arguments.for_the_build)
    warnings = choice.warnings if choice else shared_lock.warnings_without_a_pick(checkout)
    return Synced(status, warnings=warnings)


def _sync_through_the_hook(uv: str, checkout: Checkout, arguments: SyncArguments) -> Synced:
    root, command = checkout.project.root, [uv, "sync", *arguments.words]
    variables = arguments.for_the_build
    changes_backend = _must_change_backend(checkout)
    if changes_backend or arguments.upgrades:
        folder.ask_again(root)
    if changes_backend and arguments.may_change_the_lock and not arguments.upgrades:
        # One sync with the locked version pinned, and then one that takes the pin out.
        status = processes.call(command, variables={**variables, KEEP_VERSION: "1"})
        folder.ask_again(root)
        if status:
            return Synced(status)
    status = processes.call(command, variables=variables)
    was_pinned = Lock(checkout.lock.path).routes_version == routes_version.PINNED
    if was_pinned and arguments.may_change_the_lock and not status:  # as the first after `init` is
        status = processes.call(command, variables=variables)
    if status or checkout.settings.backend == "none":
        return Synced(status)
    last = read_last(root)
    return Synced(status, last.stepped_back, last.warnings)


def _must_change_backend(checkout: Checkout) -> bool:
    if checkout.settings.backend in ("locked", "none") or checkout.wants_fresh_choice:
        return False
    return checkout.locked_torch is not None and locked_choice(checkout) is None

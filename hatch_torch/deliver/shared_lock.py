"""Picking this machine's backend from a shared lock, and its group in format 1."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.deliver import forward_choice
from hatch_torch.deliver.origin import OLDEST_PYTHON
from hatch_torch.model.backends import in_url
from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Index
from hatch_torch.model.versions import numbers
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.project import Project
from hatch_torch.project.shared_table import group_of
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.selection.choose import choose
from hatch_torch.selection.targets import find_targets

_REFRESH = "Edit the list in [tool.hatch-torch], then run `hatch-torch init`."


def pick(checkout: Checkout) -> Choice | None:
    """The best of the locked builds. None on a platform that takes torch from PyPI."""
    table, machine = checkout.project.shared_table, checkout.machine
    if not checkout.lock.path.is_file():
        raise HatchTorchError("There is no uv.lock to pick from. Run `uv lock` first.")
    if table.forwards:
        is_routed = machine.os != "macos" and checkout.slot.minor >= numbers(OLDEST_PYTHON)[1]
        return forward_choice.pick(checkout) if is_routed else None
    if machine.platform not in table.platforms:
        return None
    request = Requirements.of_checkout(checkout).request_for(machine)
    if request.backend not in ("auto", *table.backends):
        raise HatchTorchError(f"The shared lock has no {request.backend}. {_REFRESH}")

    builds, urls = [], {}
    for entry in checkout.project.get("tool", "uv", "index") or []:
        index = Index.from_stored(entry.get("url", ""))
        if in_url(index.url) not in table.backends:
            continue
        locked = checkout.lock.find("torch", checkout.slot, index)
        if locked and (build := locked.as_build(machine)):
            builds.append(build)
            urls[build.backend] = index.url
    try:
        choice = choose(machine, request, builds)
    except Refusal as refusal:
        labels = ", ".join(build.label for build in builds) or "nothing for this Python"
        raise Refusal(f"{refusal}\nThe shared lock has {labels}. {_REFRESH}") from None
    return choice._replace(index_url=urls[choice.backend])


def warnings_without_a_pick(checkout: Checkout) -> list[str]:
    machine = checkout.machine
    targets = (target for target in find_targets(machine) if target.gpus and not target.optional)
    if machine.os == "macos" or checkout.project.shared_table.forwards or not any(targets):
        return []
    return [
        f"The shared lock has no builds for {machine.platform}, so torch is the default index's, "
        "which may not use the GPU. Run `hatch-torch init --shared-lock`, which serves every "
        "platform, or add this one to `platforms` in [tool.hatch-torch] and run `hatch-torch init`."
    ]


class Groups(NamedTuple):
    ours: str | None
    left_out: list[str]  # the other backends', and those that the user leaves out anyway

    @classmethod
    def of(cls, project: Project, choice: Choice | None) -> Groups:
        if project.shared_table.forwards:
            return cls(None, [])
        groups = [group_of(backend) for backend in project.shared_table.backends]
        ours = group_of(choice.backend) if choice else next(iter(groups), None)
        users = [name for name in os.environ.get("UV_NO_GROUP", "").split() if name not in groups]
        return cls(ours, [*users, *(group for group in groups if group != ours)])

    @property
    def variables(self) -> dict[str, str]:
        """Every backend's group is a default one, so naming the others leaves this machine's."""
        return {"UV_NO_GROUP": " ".join(self.left_out)} if self.left_out else {}

    def options(self, arguments: Sequence[str]) -> list[str]:
        """The same as flags, since the user's own flags for groups would beat a variable."""
        options = [f"--no-group={group}" for group in self.left_out]
        if self.ours:
            flags = {argument.partition("=")[0] for argument in arguments}
            flag = "--only-group" if flags & {"--only-group", "--only-dev"} else "--group"
            options.insert(0, f"{flag}={self.ours}")
        return options

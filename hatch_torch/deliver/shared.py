"""Picking this machine's group from a shared lock."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from hatch_torch import catalog, selection
from hatch_torch.backends import in_url
from hatch_torch.deliver.situation import Situation
from hatch_torch.errors import HatchTorchError, Refusal, suggest
from hatch_torch.files import dig
from hatch_torch.project import Project
from hatch_torch.remembered import write_choice
from hatch_torch.results import Choice
from hatch_torch.settings import parse_backend

TABLE = ("tool", "hatch-torch")
FORMAT = 1
_KEYS = ("format", "backends", "platforms", "index")
_REFRESH = "Edit the list in [tool.hatch-torch], then run `hatch-torch init --shared-lock`."


class Table(NamedTuple):
    backends: list[str]
    platforms: list[str]


def group_of(backend: str) -> str:
    return "torch-" + backend.replace(".", "-")


def read_table(project: Project) -> Table:
    table, where = dig(project.data, *TABLE) or {}, ".".join(TABLE)
    try:
        for key in table:
            if key not in _KEYS:
                raise ValueError(f"{key!r} is not a setting. {suggest(key, _KEYS)}")
        if table.get("format", FORMAT) != FORMAT:
            raise ValueError("it was written by a newer hatch-torch. Upgrade it.")
        backends, platforms = (table.get(key, []) for key in _KEYS[1:3])
        if not isinstance(backends, list) or not isinstance(platforms, list):
            raise ValueError("backends and platforms must be lists.")
        for platform in platforms:
            if platform not in catalog.PLATFORMS[:4]:
                hint = suggest(str(platform), catalog.PLATFORMS[:4])
                raise ValueError(f"{platform!r} is not a platform with several builds. {hint}")
        return Table([parse_backend(backend, ()) for backend in backends], platforms)
    except ValueError as error:
        raise HatchTorchError(f"{where}: {error}") from None


def pick(now: Situation) -> Choice | None:
    """The best of the locked builds. None on a platform for which every group is PyPI's."""
    table, machine = read_table(now.project), now.machine
    if not now.lock.path.is_file():
        raise HatchTorchError("There is no uv.lock to pick from. Run `uv lock` first.")
    if machine.platform not in table.platforms:
        return None
    if now.request(machine).backend not in ("auto", *table.backends):
        raise HatchTorchError(f"The shared lock has no {now.settings.backend}. {_REFRESH}")
    builds, urls = [], {}
    for index in dig(now.project.data, "tool", "uv", "index") or []:
        url = index.get("url", "")
        locked = now.lock.find("torch", machine.platform, machine.python, url)
        if locked and in_url(url) in table.backends and (build := locked.build(machine, url)):
            builds.append(build)
            urls[build.backend] = url.rstrip("/")
    try:
        choice = selection.choose(machine, now.request(machine), builds)
    except Refusal as refusal:
        locked_labels = ", ".join(build.label for build in builds) or "nothing for this Python"
        raise Refusal(f"{refusal}\nThe shared lock has {locked_labels}. {_REFRESH}") from None
    return choice._replace(index_url=urls[choice.backend])


def remember(now: Situation, choice: Choice | None) -> None:
    if choice and now.settings.backend == "auto":
        last = now.last._replace(gpu_machine=now.gpu_machine(choice))
        write_choice(now.project.root, last)


def _groups(project: Project, choice: Choice | None) -> tuple[str, list[str]]:
    """This machine's group, and those to leave out: the other backends' and the user's own."""
    groups = [group_of(backend) for backend in read_table(project).backends]
    ours = group_of(choice.backend) if choice else next(iter(groups), "")
    users = [name for name in os.environ.get("UV_NO_GROUP", "").split() if name not in groups]
    return ours, [*users, *(group for group in groups if group != ours)]


def variables(project: Project, choice: Choice | None) -> dict[str, str]:
    """Every backend's group is a default one, so naming the others leaves this machine's."""
    others = _groups(project, choice)[1]
    return {"UV_NO_GROUP": " ".join(others)} if others else {}


def options(project: Project, choice: Choice | None, arguments: Sequence[str]) -> list[str]:
    """The same as flags, since the user's own flags for groups would beat a variable."""
    ours, others = _groups(project, choice)
    flags = {argument.partition("=")[0] for argument in arguments}
    flag = "--only-group" if flags & {"--only-group", "--only-dev"} else "--group"
    return [*[f"{flag}={ours}"] * bool(ours), *(f"--no-group={group}" for group in others)]

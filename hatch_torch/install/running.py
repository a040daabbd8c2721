"""`uv run` for this machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hatch_torch.base.errors import Refusal
from hatch_torch.deliver import in_place
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.environment.discover import find_environment
from hatch_torch.environment.installed_torch import find_torch
from hatch_torch.install import sync
from hatch_torch.install.installers import Command, find_uv
from hatch_torch.install.sync import SyncArguments
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.locate import find_project
from hatch_torch.project.project import Project
from hatch_torch.project.python import project_python
from hatch_torch.project.settings import load_settings

if TYPE_CHECKING:
    from hatch_torch.install.script import Script

_FLAGS_WITH_VALUES = frozenset(
    """
    -C -P -f -i -p -w --allow-insecure-host --cache-dir --color --config-file --config-setting
    --config-settings --default-index --directory --env-file --exclude-newer --extra
    --extra-index-url --find-links --fork-strategy --group --index --index-strategy --index-url
    --keyring-provider --link-mode --no-extra --no-group --only-group --package --prerelease
    --project --python --python-platform --python-preference --resolution --upgrade-group --with
    --with-editable --with-requirements
    """.split()  # noqa: SIM905
)


class RunArguments(NamedTuple):
    options: list[str]  # uv's
    program: list[str]  # with its own arguments

    @classmethod
    def parse(cls, words: Sequence[str]) -> RunArguments:
        position = 0
        while position < len(words) and words[position].startswith("-") and words[position] != "-":
            word = words[position]
            if word == "--":
                return cls(list(words[:position]), list(words[position + 1 :]))
            is_for_one_package = word.endswith("-package") and "=" not in word
            position += 2 if word in _FLAGS_WITH_VALUES or is_for_one_package else 1
        return cls(list(words[:position]), list(words[position:]))

    @property
    def script(self) -> Path | None:
        flags = set(self.options)
        if not self.program or flags & {"-m", "--module"}:
            return None
        is_named_so = self.program[0].lower().endswith((".py", ".pyw"))
        path = self._directory / self.program[0]
        return path if (is_named_so or flags & {"-s", "--script"}) and path.is_file() else None

    @property
    def _directory(self) -> Path:
        invocation = Invocation.parse(["uv", *self.options], Path())
        return Path(*invocation.values("--directory")[:1] or [os.environ.get("UV_WORKING_DIR", "")])


class Run(NamedTuple):
    command: Command
    variables: dict[str, str]


def plan_run(words: Sequence[str], say: Callable[[str], None]) -> Run:
    uv, arguments = find_uv(), RunArguments.parse(words)
    options = SyncArguments(arguments.options)
    if arguments.script:
        from hatch_torch.install.script import Script  # with the resolver

        if script := Script.read(arguments.script):
            launcher = _launcher(script, uv, options, say)
            rest = [*arguments.options, str(launcher), *arguments.program] if launcher else words
            return Run([uv, "run", *rest], {})

    project = None if "--no-project" in options.words else find_project(options.folder)
    if project is None or project.layout is None:
        return Run([uv, "run", *words], _for_the_installed_torch())
    return Run([uv, "run", *_variant(project, options), *words], _for_the_project(project))


def _launcher(
    script: Script, uv: str, options: SyncArguments, say: Callable[[str], None]
) -> Path | None:
    from hatch_torch.install.script import Launcher

    settings = load_settings(offline=options.offline)
    if settings.backend == "none":
        return None
    if Path(f"{script.path}.lock").is_file():
        say(f"{script.path.name}.lock decides the build of torch, if it has one.")
        return None
    afresh = options.upgrades or any(word.startswith("--refresh") for word in options.words)
    return Launcher(script, settings, uv, options.python).find(say, afresh=afresh)


def _for_the_project(project: Project) -> dict[str, str]:
    if project.layout is Layout.SHARED_LOCK:  # where uv cannot do without them
        return sync.variables(project)
    try:
        return sync.variables(project)
    except Refusal:  # if this run needs torch, uv will say so
        return {}


def _variant(project: Project, options: SyncArguments) -> list[str]:
    """The flags for a project whose own extras or groups are the backends."""
    if project.layout is not Layout.IN_PLACE:
        return []
    settings = project.settings(offline=True)
    checkout = Checkout(project, settings, project_python(project, options.python))
    if settings.backend == "none" or in_place.asked_for(checkout, options.words):
        return []
    return in_place.options(checkout, in_place.pick(checkout), options.words)


def _for_the_installed_torch() -> dict[str, str]:
    from hatch_torch.install.glance import variables_for

    environment = find_environment()
    machine = load_settings().find_machine()._replace(python=environment.python)
    return variables_for(find_torch(environment), machine)

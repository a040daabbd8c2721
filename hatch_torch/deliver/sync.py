"""`uv sync` for this machine, and the variables that its build needs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from hatch_torch import checkout
from hatch_torch.confirm import Chooser
from hatch_torch.deliver import shared
from hatch_torch.deliver.plan import KEEP_VERSION
from hatch_torch.deliver.situation import Situation
from hatch_torch.errors import HatchTorchError
from hatch_torch.project import Project
from hatch_torch.settings import is_set


def find_uv() -> str:
    uv = shutil.which("uv") or os.environ.get("UV")
    if not uv:
        raise HatchTorchError("uv is not on PATH. Install it, for example with `pip install uv`.")
    return uv


def _value(arguments: Sequence[str], flags: str) -> str:
    found = re.search(rf"(?:^|\0)(?:{flags})[=\0]([^\0]+)", "\0".join(arguments))
    return found[1] if found else ""


def folder(arguments: Sequence[str]) -> str:
    """Where uv will look for the project."""
    directory = _value(arguments, "--directory") or os.environ.get("UV_WORKING_DIR", ".")
    return os.path.join(
        directory, _value(arguments, "--project") or os.environ.get("UV_PROJECT", "")
    )


def _project_python(project: Project, arguments: Sequence[str] = ()) -> str | None:
    """The Python that uv will use, which need not be the one that runs this command."""
    uv = shutil.which("uv")
    asked = _value(arguments, "-p|--python")
    if not uv:
        return None
    command = [uv, "python", "find", *[asked] * bool(asked)]
    found = subprocess.run(command, cwd=project.workspace.root, capture_output=True, text=True)
    if found.returncode:
        return None
    script = (
        "import sys; print(sys.version_info[1], 't' * ('free-threading' in sys.version), sep='')"
    )
    answer = subprocess.run([found.stdout.strip(), "-ISc", script], capture_output=True, text=True)
    return f"3.{answer.stdout.strip()}" if answer.returncode == 0 else None


def variables(project: Project) -> dict[str, str]:
    """Makes no request, since a shell may ask at every prompt."""
    settings = project.settings(offline=True)
    now = Situation(project, settings, _project_python(project))
    if project.has_shared_lock:
        choice = shared.pick(now)
        return {**shared.variables(project, choice), **(choice.env if choice else {})}
    if settings.backend == "none":
        return {}
    return (now.kept() or Chooser(settings).choose(now.machine, now.request(now.machine))).env


def _must_change_backend(now: Situation) -> bool:
    moving_on = now.settings.backend in ("locked", "none") or now.wants_fresh_choice
    return bool(now.locked_torch) and not moving_on and not now.kept()


def sync(project: Project, arguments: Sequence[str]) -> int:
    uv = find_uv()
    fixed = {"--locked", "--frozen"} & {*arguments} or is_set("UV_LOCKED") or is_set("UV_FROZEN")
    settings = project.settings(offline="--offline" in arguments)
    python = _project_python(project, arguments)
    if project.has_shared_lock:
        lock = [uv, "lock", "--quiet", f"--project={project.root}"]
        if not fixed and (status := subprocess.call(lock + ["--offline"] * settings.offline)):
            return status
        now = Situation(project, settings, python)
        choice = shared.pick(now)
        shared.remember(now, choice)
        arguments = [*arguments, *shared.options(project, choice, arguments)]
    elif _must_change_backend(Situation(project, settings, python)):
        checkout.ask_again(project.root)
        # uv does not carry a version from one index to another, so the hook pins it for one sync.
        if not fixed and not any(a.startswith(("-P", "-U", "--upgrade")) for a in arguments):
            status = subprocess.call(
                [uv, "sync", *arguments], env={**os.environ, KEEP_VERSION: "1"}
            )
            checkout.ask_again(project.root)
            if status:
                return status
    return subprocess.call([uv, "sync", *arguments])

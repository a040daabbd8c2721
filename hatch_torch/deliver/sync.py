"""`uv sync` for this machine, and the variables that its build needs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from hatch_torch import catalog, markers
from hatch_torch.confirm import Chooser
from hatch_torch.deliver import shared
from hatch_torch.deliver.routes import torch_line
from hatch_torch.deliver.situation import Situation
from hatch_torch.errors import HatchTorchError, Refusal
from hatch_torch.project import Project
from hatch_torch.settings import is_set
from hatch_torch.versions import both


def find_uv() -> str:
    uv = shutil.which("uv") or os.environ.get("UV")
    if not uv:
        raise HatchTorchError("uv is not on PATH. Install it, for example with `pip install uv`.")
    return uv


def _project_python(project: Project, arguments: Sequence[str] = ()) -> str | None:
    """The Python that uv will use, which need not be the one that runs this command."""
    uv = shutil.which("uv")
    asked = re.search(r"(?:^|\0)(?:-p|--python)[=\0]([^\0]+)", "\0".join(arguments))
    if not uv:
        return None
    command = [uv, "python", "find", *([asked[1]] if asked else [])]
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


def _keep_versions(now: Situation) -> tuple[dict[str, str], list[str]]:
    """uv does not carry a version from one index to another, unless it is told to."""
    locked = now.locked_torch
    if (
        not locked
        or now.settings.backend in ("locked", "none")
        or now.wants_fresh_choice
        or now.kept()
    ):
        return {}, []
    request = now.request(now.machine)
    chooser = Chooser(now.settings, may_fall_back=False)
    try:
        newest = chooser.choose(now.machine, request)
        same = request._replace(torch=both(request.torch, f"=={locked.public}"))
        choice = chooser.choose(now.machine, same)
    except Refusal:
        return {}, []
    if (choice.device, choice.left_out) != (newest.device, newest.left_out):
        return {}, []
    # Naming torch frees every platform's version, so each of the others is pinned too.
    pins = []
    for platform, minor in ((p, m) for p in catalog.PLATFORMS for m in now.pythons):
        index = torch_line(now.locked_routes.get((platform, minor), ())).source
        found = now.lock.find("torch", platform, f"3.{minor}", index)
        if found and (platform != now.cell[0] or found.public == locked.public):
            marker = f"{markers.of_platform(platform)} and python_version == '3.{minor}'"
            pins += ["--upgrade-package", f"torch=={found.public}; {marker}"]
    return {"HATCH_TORCH_BACKEND": choice.backend}, pins


def sync(project: Project, arguments: Sequence[str]) -> int:
    uv = find_uv()
    fixed = {"--locked", "--frozen"} & {*arguments} or is_set("UV_LOCKED") or is_set("UV_FROZEN")
    settings = project.settings(offline="--offline" in arguments)
    python = _project_python(project, arguments)
    env: dict[str, str] = {}
    more: list[str] = []
    if project.has_shared_lock:
        offline = ["--offline"] * settings.offline
        if not fixed and (status := subprocess.call([uv, "lock", "--quiet", *offline])):
            return status
        now = Situation(project, settings, python)
        choice = shared.pick(now)
        shared.remember(now, choice)
        env = shared.variables(project, choice)
    elif not fixed and not any(a.startswith(("-P", "-U", "--upgrade")) for a in arguments):
        env, more = _keep_versions(Situation(project, settings, python))
    return subprocess.call([uv, "sync", *more, *arguments], env={**os.environ, **env})

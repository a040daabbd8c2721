"""The commands that put the right stack into this environment."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from hatch_torch import catalog, checkout
from hatch_torch.confirm import Chooser
from hatch_torch.deliver import pins, shared
from hatch_torch.deliver.situation import Situation
from hatch_torch.deliver.sync import find_uv
from hatch_torch.errors import HatchTorchError, Refusal
from hatch_torch.files import read_text
from hatch_torch.project import Need, Project, parse_needs, specs
from hatch_torch.results import Choice, Report
from hatch_torch.verifier import FIX
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.installed import TRITONS
from hatch_torch.versions import both, release
from hatch_torch.wheels import normalized


class Repair(NamedTuple):
    commands: list[list[str]]
    env: dict[str, str]
    rechoose: Path | None = None  # the folder whose hook must be asked again

    def prepare(self) -> None:
        if self.rechoose:
            checkout.ask_again(self.rechoose)


def plan(report: Report) -> Repair | None:
    """None when no failure is one that an install can mend."""
    failed = {c.id for c in report.checks if c.status == "fail" and FIX in (c.fix or "")}
    if not failed:
        return None
    facts = Facts(static=False)
    if facts.settings.backend == "none":
        raise HatchTorchError("The backend is `none`, which leaves torch alone. Unset it first.")
    project = facts.project
    if project and (project.workspace.root / "uv.lock").is_file():
        return _through_uv_sync(facts, project, failed)
    return _directly(facts, failed)


def _suspects(facts: Facts, failed: Collection[str]) -> list[str]:
    """The installed packages that may be damaged although their versions are right."""
    names = [name for name in catalog.COMPANIONS if name in failed]
    if set(failed) - {*catalog.COMPANIONS, "triton", "numpy", "require"}:
        names += ["torch"]
    if "import" in failed:
        names += [
            name for name in facts.packages if name.startswith("nvidia-") and name != "nvidia-ml-py"
        ]
    return [name for name in names if name in facts.packages]


def _stale_tritons(facts: Facts, failed: Collection[str]) -> list[str]:
    """They share one folder, so all must go before the right one comes."""
    ideal = facts.ideal
    switching = facts.torch and isinstance(ideal, Choice) and ideal.device != facts.torch.device
    return (
        sorted(filter(TRITONS.fullmatch, facts.packages)) if switching or "triton" in failed else []
    )


def _through_uv_sync(facts: Facts, project: Project, failed: Collection[str]) -> Repair:
    uv, root = find_uv(), str(project.workspace.root)
    now = Situation(project, facts.settings, facts.machine.python)
    env = {"UV_PROJECT_ENVIRONMENT": sys.prefix}
    commands = []
    locked = now.lock.find("torch", now.machine.platform, now.machine.python)
    if project.has_shared_lock:
        env.update(shared.variables(project, shared.pick(now)))
    elif project.table is None:
        build = locked and locked.build(now.machine, None)
        if not build or not now.runs(build, now.request(now.machine)):
            # Anything less would be undone by the next `uv run`.
            commands.append([uv, "run", "--directory", root, "--no-sync", "hatch-torch", "init"])
    elif facts.request.backend != facts.settings.request().backend:
        env["HATCH_TORCH_BACKEND"] = facts.request.backend
    if not now.lock.is_needed("torch") and not now.needs:
        commands.append([uv, "add", "--project", root, "--no-sync", "torch"])
    if tritons := _stale_tritons(facts, failed):
        commands.append([uv, "pip", "uninstall", "--python", sys.executable, *tritons])
    options = [f"--reinstall-package={name}" for name in _suspects(facts, failed)]
    if now.torch_is_optional:
        options += [f"--extra={need.extra}" for need in now.needs if need.extra][:1]
    commands.append([uv, "sync", "--project", root, "--inexact", *options])
    return Repair(commands, env, project.root if project.table is not None else None)


def _others_needs(facts: Facts) -> Iterator[Need]:
    """What the rest of the environment asks of the stack. No hook ran for a published wheel."""
    for name, package in facts.packages.items():
        if name not in catalog.STACK:
            lines = metadata.PathDistribution(Path(package.info)).requires or []
            needs = parse_needs([line for line in lines if "@" not in line])
            yield from (need for need in needs if not need.extra and need.applies(facts.machine))


def _made_by_uv(facts: Facts) -> bool:
    config = os.path.join(sys.prefix, "pyvenv.cfg")
    if not shutil.which("uv") and not os.environ.get("UV") and "pip" in facts.packages:
        return False
    if "torch" in facts.packages and facts.packages["torch"].installer == "uv":
        return True
    return "pip" not in facts.packages or (
        os.path.isfile(config) and "\nuv = " in read_text(config)
    )


def _choose(
    facts: Facts, chooser: Chooser, failed: Collection[str]
) -> tuple[Choice, dict[str, str]]:
    present = parse_needs(name for name in catalog.COMPANIONS if name in facts.packages)
    torch, companions = specs([*_others_needs(facts), *present])
    request = facts.request._replace(torch=both(facts.request.torch, torch), companions=companions)
    requests = [request]
    if facts.torch and set(failed) <= {*catalog.COMPANIONS, "triton", "numpy", "require"}:
        # torch itself is fine, so move the others to it.
        same = both(request.torch, f"=={facts.torch.public}")
        requests.insert(0, request._replace(torch=same, prefer=facts.torch.backend))
    while True:
        try:
            choice = chooser.choose(facts.machine, requests.pop(0))
            break
        except Refusal:
            if not requests:
                raise
    lines = pins.for_choice(chooser, facts.machine, choice, companions)
    for name, spec in [("torch", f"=={choice.torch}"), *companions]:
        if " @ " not in lines[name]:
            if choice.index_url != "pypi":
                raise HatchTorchError(
                    f"Offline, so {choice.label} cannot be fetched. Connect, or name a wheelhouse "
                    "in PIP_FIND_LINKS or UV_FIND_LINKS."
                )
            matching = (
                "" if name == "torch" else catalog.companion_spec(name, release(choice.torch))
            )
            lines[name] = name + both(spec, matching)
    return choice, lines


def _directly(facts: Facts, failed: Collection[str]) -> Repair:
    offline = facts.settings.offline
    chooser = Chooser(facts.settings, wheelhouse=pins.wheelhouse() if offline else ())
    choice, lines = _choose(facts, chooser, failed)
    suspects, tritons = _suspects(facts, failed), _stale_tritons(facts, failed)
    if _made_by_uv(facts):
        uv, python = find_uv(), ("--python", sys.executable)
        again = [f"--reinstall-package={name}" for name in suspects]
        commands = [[uv, "pip", "install", *python, *again, *lines.values()]]
        return Repair([[uv, "pip", "uninstall", *python, *tritons]] * bool(tritons) + commands, {})

    # pip cannot force one package without forcing all that it depends on.
    pip = [sys.executable, "-m", "pip"]
    forced = [
        lines.get(name) or f"{name}=={facts.packages[name].version}"
        for name in map(normalized, suspects)
        if name != "torch" or _pip_would_keep(facts, choice)
    ]
    commands = [[*pip, "uninstall", "--yes", *tritons]] * bool(tritons)
    commands += [[*pip, "install", "--force-reinstall", "--no-deps", *forced]] * bool(forced)
    return Repair([*commands, [*pip, "install", *lines.values()]], {})


def _pip_would_keep(facts: Facts, choice: Choice) -> bool:
    version = facts.packages["torch"].version
    bare = choice.index_url == "pypi" and version.partition("+")[0] == choice.torch
    return bare or version == choice.label

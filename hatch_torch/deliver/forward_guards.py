"""What stops a forwarding build, since the sync would otherwise succeed with the wrong stack."""

from __future__ import annotations

import contextlib
from pathlib import Path

from hatch_torch.base import files
from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.deliver import origin
from hatch_torch.deliver.build_kind import BuildKind, classify
from hatch_torch.deliver.team_plan import plan_team
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.model.needs import name_of
from hatch_torch.project import forks, forwarders
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.forks import Fork
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.shared_table import TOOL_GROUP
from hatch_torch.resolve.team_routes import could_be_routed


def check_installer(source: Path, output: str, command: UvCommand) -> None:
    by_uv = classify("wheel", "standard", source, output) is BuildKind.UV_WHEEL
    if not by_uv or command.invocation.words[1:2] == ["pip"]:
        raise HatchTorchError(
            f"{source.name} in {forwarders.FOLDER}/ serves only `uv sync` and `uv run`. For pip or "
            "`uv pip`, take requirements from `hatch-torch export`, and not from `uv export`."
        )


def unplanned(project: Project, lock: Lock) -> list[str]:
    """Locked packages that may have a build for each backend, which nobody has looked for."""
    planned = set(map(name_of, forwarders.written_lines(project.root)))
    candidates = could_be_routed(project.settings().sources) - project.sourced_names - planned
    return sorted(candidates & forks.needed_names(lock))


def builds_with_another_source(project: Project) -> bool:
    """Whether the project's requirement on hatch-torch has changed, and the forwarders' has not."""
    lines = project.get("dependency-groups", TOOL_GROUP) or []
    torch = files.read_toml(project.root / forwarders.file_of("torch"))
    built_with: object = files.dig(torch, "build-system", "requires")
    return list(filter(origin.is_ours, lines))[:1] != built_with


def check_plan(checkout: Checkout, command: UvCommand) -> None:
    words = list(command.invocation.words)
    subcommand = next((word for word in words[1:] if not word.startswith("-")), "")
    step = "Run `hatch-torch sync`, and commit what it changes."
    if subcommand == "add":  # which uv undoes when the sync fails
        step = "Repeat this `uv add` with --frozen. Then run `hatch-torch sync`."
    if names := unplanned(checkout.project, checkout.lock):
        raise HatchTorchError(f"{' and '.join(names)} must be routed with torch. {step}")
    if builds_with_another_source(checkout.project):
        raise HatchTorchError(f"{forwarders.FOLDER}/ names another source of hatch-torch. {step}")
    if subcommand == "add" and (better := _better_release(checkout, command)):
        raise HatchTorchError(
            f"What you added was held back to suit the team's torch, and is newer with torch "
            f"{better}. {step} To keep torch as it is, give --no-sync instead."
        )


def _better_release(checkout: Checkout, command: UvCommand) -> str | None:
    """Under a pinned torch, uv walks a package back to whichever old release accepts it."""
    project, real = checkout.project, Fork(checkout.lock, checkout.slot)
    named = set(map(name_of, command.invocation.words)) & set(
        map(name_of, project.other_requirements)
    )
    on_torch = [
        name
        for name in sorted(named)
        if any(entry["name"] == "torch" for entry in real.closure(real.entries(name)))
    ]
    if not on_torch or checkout.settings.offline:
        return None
    options = [*command.lock_options, *(f"--upgrade-package={name}" for name in on_torch)]
    with contextlib.suppress(IndexFailure):
        release = str(plan_team(project, checkout.settings, options).team.release)
        if release != forwarders.versions_in(project.root)["torch"]:
            return release
    return None

"""The commands that put the right stack into an environment whose check failed."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.catalog.stack import COMPANIONS, STACK, TRITON, TRITONS, companion_spec
from hatch_torch.deliver import shared_lock
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.install.installers import Command, InstallPlan, UvSync, find_uv, installer_for
from hatch_torch.model.needs import Need
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.model.versions import intersect
from hatch_torch.project import folder
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.needs import parse_needs
from hatch_torch.project.project import Project
from hatch_torch.resolve.locked import as_good_as_any
from hatch_torch.resolve.pinning import Pin, pins_for
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.verifier.checklist import Examination
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Remedy

# The checks that can fail while torch itself is sound.
_BESIDE_TORCH = {*COMPANIONS, TRITON, "numpy", "require"}


@dataclass(frozen=True)
class Repair:
    commands: list[Command]
    variables: dict[str, str] = field(default_factory=dict)
    hook_folder: Path | None = None  # the project whose hook must be asked again

    def run(self) -> int:
        """The status of the first command that fails. stdout is kept for the report."""
        if self.hook_folder:
            folder.ask_again(self.hook_folder)
        for command in self.commands:
            if status := processes.call(command, variables=self.variables, stdout=sys.stderr):
                return status
        return 0


def plan_repair(examination: Examination, *, offline: bool = False) -> Repair | None:
    """None when no failure is one that an install can mend."""
    failed = {f.id for f in examination.findings if f.failed and f.remedy is Remedy.REINSTALL}
    if not failed:
        return None
    facts = examination.facts
    if facts.settings.backend == "none":
        raise HatchTorchError("The backend is `none`, which leaves torch alone. Unset it first.")
    if facts.project and facts.project.lock_path.is_file():
        repair = _through_the_lock(facts, facts.project, failed)
    else:
        repair = _directly(facts, failed, offline=offline or facts.settings.offline)
    if offline:
        repair.variables.update(UV_OFFLINE="1", PIP_NO_INDEX="1")
    return repair


def _suspects(facts: Facts, failed: Collection[str]) -> list[str]:
    """The installed packages that may be damaged although their versions are right."""
    installed = facts.environment.packages
    names = [name for name in COMPANIONS if name in failed]
    if set(failed) - _BESIDE_TORCH:
        names.append("torch")
    if "import" in failed:
        names += [n for n in installed if n.startswith("nvidia-") and n != "nvidia-ml-py"]
    return [name for name in names if name in installed]


def _stale_tritons(facts: Facts, failed: Collection[str]) -> list[str]:
    """They share one folder, so all must go before the right one comes."""
    ideal, torch = facts.ideal, facts.torch
    changes_vendor = torch and isinstance(ideal, Choice) and ideal.device != torch.device
    if changes_vendor or TRITON in failed:
        return sorted(filter(TRITONS.fullmatch, facts.environment.packages))
    return []


def _through_the_lock(facts: Facts, project: Project, failed: Collection[str]) -> Repair:
    uv, root = find_uv(), project.workspace.root
    checkout = Checkout(project, facts.settings, facts.machine.python)
    variables = {"UV_PROJECT_ENVIRONMENT": facts.environment.prefix}
    commands = []
    if project.layout is Layout.SHARED_LOCK:
        variables.update(shared_lock.Groups.of(project, shared_lock.pick(checkout)).variables)
    elif project.layout is None:
        if not _has_a_fitting_lock(checkout):  # anything less would be undone by `uv run`
            commands.append([uv, "run", f"--directory={root}", "--no-sync", "hatch-torch", "init"])
    elif facts.requirements.backend != (facts.settings.named_backend or "auto"):
        variables["HATCH_TORCH_BACKEND"] = facts.requirements.backend
    if not checkout.lock.is_needed("torch") and not checkout.needs:
        commands.append([uv, "add", "--project", str(root), "--no-sync", "torch"])

    extras = [need.extra for need in checkout.needs if need.extra]
    installer = UvSync(facts.environment, root, extras[:1] if checkout.torch_is_optional else ())
    plan = InstallPlan(reinstall=_suspects(facts, failed), uninstall=_stale_tritons(facts, failed))
    hook_folder = project.root if project.layout and project.layout.has_hook else None
    return Repair(commands + installer.commands(plan), variables, hook_folder)


def _has_a_fitting_lock(checkout: Checkout) -> bool:
    locked = checkout.lock.find("torch", checkout.slot)
    build = locked and locked.as_build(checkout.machine)
    requirements = Requirements.of_checkout(checkout)
    return bool(build and as_good_as_any(build, requirements, checkout.machine))


def _directly(facts: Facts, failed: Collection[str], *, offline: bool) -> Repair:
    resolution = _resolve(facts, failed, offline=offline)
    plan = InstallPlan(
        install=_exact_pins(resolution),
        reinstall=_suspects(facts, failed),
        uninstall=_stale_tritons(facts, failed),
    )
    return Repair(installer_for(facts.environment).commands(plan))


def _installed_needs(facts: Facts) -> list[Need]:
    """What the rest of the environment asks of the stack. No hook ran for a published wheel."""
    packages = facts.environment.packages
    needs = []
    for package in packages.values():
        if package.name not in STACK:
            needs += parse_needs(line for line in package.requirements if not line.url)
    present = [Need(name) for name in COMPANIONS if name in packages]
    return [need for need in needs if not need.extra] + present


def _resolve(facts: Facts, failed: Collection[str], *, offline: bool) -> Resolution:
    wheelhouse = Invocation().wheelhouse() if offline else ()
    resolver = Resolver.of(facts.settings._replace(offline=offline), wheelhouse=wheelhouse)
    requirements = facts.requirements.with_needs(_installed_needs(facts))
    if facts.torch and set(failed) <= _BESIDE_TORCH:  # so move the others to it
        same = requirements.within(f"=={facts.torch.public}").preferring(facts.torch.backend)
        if resolution := resolver.attempt(same, facts.machine):
            return resolution
    return resolver.resolve(requirements, facts.machine)


def _exact_pins(resolution: Resolution) -> dict[str, Pin]:
    """Bounds alone would let the installer keep what is there."""
    choice, companions = resolution.choice, resolution.request.companions
    pins = pins_for(resolution, companions)
    exact = {"torch": f"=={choice.torch}"}
    for name, spec in companions:
        exact[name] = intersect(spec, companion_spec(name, resolution.version))
    for name, spec in exact.items():
        if pins[name].file:
            continue
        if choice.index_url != PYPI:
            raise HatchTorchError(
                f"Offline, so {choice.label} cannot be fetched. Connect, or name a wheelhouse "
                "in PIP_FIND_LINKS or UV_FIND_LINKS."
            )
        pins[name] = Pin(name, spec)
    return pins

"""A repair's exact packages, for an environment that no lock describes."""

from __future__ import annotations

import os
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import url2pathname

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.catalog.stack import COMPANIONS, INDEX_ONLY, STACK, TRITONS, companion_spec
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.environment.package import Package
from hatch_torch.index import metadata
from hatch_torch.index.wheels import File, parse_file
from hatch_torch.install.installers import InstallPlan, installer_for
from hatch_torch.model.needs import Need
from hatch_torch.model.results import PYPI
from hatch_torch.model.versions import allows, intersect
from hatch_torch.project.needs import parse_needs
from hatch_torch.resolve.pinning import Pin, pins_for
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.stack import StackFiles
from hatch_torch.verifier import fitting
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Mend, Source, Wanted
from hatch_torch.verifier.ideal import is_installed, nearest_build

OFFLINE_VARIABLES = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
_DRY_RUN_SECONDS = 300


class NothingFits(HatchTorchError):
    """No release of a package goes with the installed torch, so torch itself must move."""


class DirectPlanner:
    def __init__(self, facts: Facts, *, offline: bool) -> None:
        self.facts, self.packages = facts, facts.environment.packages
        self.offline = offline or facts.settings.offline

    @cached_property
    def _resolver(self) -> Resolver:
        wheelhouse = Invocation().wheelhouse() if self.offline else ()
        settings = self.facts.settings._replace(offline=self.offline)
        return Resolver.of(settings, wheelhouse=wheelhouse)

    def plan(self, mend: Mend) -> InstallPlan:
        torch = self.facts.torch
        if mend.other_torch or not torch:
            return self._another_torch(mend)
        try:
            return self._around(torch, mend)
        except NothingFits as nothing:
            try:
                return self._another_torch(mend)
            except Refusal:
                raise nothing from None

    def _around(self, torch: Torch, mend: Mend) -> InstallPlan:
        """Everything else stays as it is."""
        pins = {name: self._as_installed(self.packages[name], torch) for name in mend.reinstall}
        pins |= {one.pin.name: self._wanted(one, torch) for one in mend.install}
        # A version alone does not tell two builds apart.
        again = [name for name in pins if name in self.packages]
        if mend.install:
            pins = self._held | pins
        wheels = [one.pin.name for one in mend.install if one.source is not Source.DEFAULT_INDEX]
        wheels = [name for name in wheels if not pins[name].file]
        return InstallPlan(pins, again, mend.remove, wheels, with_dependencies=bool(mend.install))

    @property
    def _held(self) -> dict[str, Pin]:
        package = self.packages.get("torch")
        return {"torch": Pin("torch", f"=={package.version}")} if package else {}

    def _as_installed(self, package: Package, torch: Torch) -> Pin:
        name, same = package.name, f"=={package.version}"
        if file := _wheel_it_came_from(package):
            return Pin.to(file)
        if package.is_from_a_source_tree:
            raise HatchTorchError(f"{name} was built from {package.source_url}. Build it again.")
        if "+" in package.version or INDEX_ONLY.fullmatch(name):
            if file := next(iter(self._on_torchs_index(name, same, torch)), None):
                return Pin.to(file)
            if INDEX_ONLY.fullmatch(name):  # on the default index, that name is a stranger's
                raise self._lacks(f"{name}{same}", torch)
        return Pin(name, same)

    def _wanted(self, wanted: Wanted, torch: Torch) -> Pin:
        pin, source = wanted
        if source is Source.AS_TORCH:
            return self._as_torch(pin, torch)
        if source is Source.TORCH_INDEX:
            files = self._on_torchs_index(pin.name, "", torch)
            if file := next((f for f in files if self._goes_with(f, torch)), None):
                return Pin.to(file)
            if not pin.spec:
                raise self._lacks(pin.name, torch)
        if source is Source.ANY_THAT_FITS and not self._installer_finds(pin):
            raise NothingFits(
                f"No release of {pin.name} accepts torch {torch.version}, and no torch that runs "
                f"here meets every installed package's requirement. Uninstall {pin.name}."
            )
        return pin

    def _as_torch(self, pin: Pin, torch: Torch) -> Pin:
        torch_is_the_default_indexs = "+" not in self.packages["torch"].version
        if torch_is_the_default_indexs and not INDEX_ONLY.fullmatch(pin.name):
            return pin
        resolution = self._installed_build(torch)
        file = None
        if resolution and pin.name in COMPANIONS:
            file = StackFiles(resolution).companion(pin.name, pin.spec)
        elif resolution:
            file = next(iter(StackFiles(resolution).fitting(pin.name, pin.spec)), None)
        if not file:
            lacks = self._lacks(f"{pin.name}{pin.spec}", torch)
            raise NothingFits(str(lacks)) if pin.name in COMPANIONS else lacks
        return Pin.to(file, pin.extras)

    def _lacks(self, what: str, torch: Torch) -> HatchTorchError:
        if self.offline:
            return _offline(what)
        where = self._resolver.index.url(torch.backend, self.facts.machine.os)
        return HatchTorchError(
            f"The index at {where} has no {what} for torch {torch.version}. Name a mirror that "
            "has it in HATCH_TORCH_INDEX, or uninstall that package."
        )

    def _installed_build(self, torch: Torch) -> Resolution | None:
        """If its index can be listed."""
        same = Requirements(backend=torch.backend).within(f"=={torch.release}")
        resolution = self._resolver.attempt(same, self.facts.machine)
        return resolution if resolution and resolution.is_listed else None

    def _on_torchs_index(self, name: str, spec: str, torch: Torch) -> list[File]:
        resolution = self._installed_build(torch)
        return StackFiles(resolution).fitting(name, spec) if resolution else []

    def _goes_with(self, file: File, torch: Torch) -> bool:
        """Not the installed one, and for this torch by both the table and its own word."""
        if str(file.version) == self.packages[file.name].version or not file.is_wheel:
            return False
        runs = (run for run in fitting.runs_of(file.name) if run.first <= file.public <= run.last)
        specs = [run.stack.get("torch", "") for run in runs]
        specs += [
            str(r.specifier) for r in metadata.requirements(file) if r.name.lower() == "torch"
        ]
        return all(allows(spec, torch.version) for spec in specs)

    def _installer_finds(self, pin: Pin) -> bool:
        plan = InstallPlan({**self._held, pin.name: pin}, wheels_only=[pin.name])
        (command,) = installer_for(self.facts.environment).commands(plan)
        env = {**os.environ, **(OFFLINE_VARIABLES if self.offline else {})}
        result = processes.capture([*command, "--dry-run"], seconds=_DRY_RUN_SECONDS, env=env)
        return result.returncode == 0

    def _another_torch(self, mend: Mend) -> InstallPlan:
        """With its companions. The next check says what else has to follow."""
        resolution = self._resolve()
        return InstallPlan(
            install=_exact_pins(resolution),
            reinstall=[name for name in STACK if name in self.packages],
            uninstall=stale_tritons(self.facts, resolution.choice.device),
        )

    def _resolve(self) -> Resolution:
        facts, needs = self.facts, self._installed_needs()
        requirements = facts.requirements.with_needs(needs)
        try:
            return self._other_than_installed(requirements)
        except Refusal:
            for name in (name for name in COMPANIONS if name in self.packages):
                others = requirements.with_needs(need for need in needs if need.name != name)
                if without := self._resolver.attempt(others, facts.machine):
                    raise HatchTorchError(
                        f"The index has {without.choice.label}, but no {name} for any torch that "
                        f"runs here. Name a mirror that has it in HATCH_TORCH_INDEX, or uninstall "
                        f"{name}."
                    ) from None
            raise

    def _other_than_installed(self, requirements: Requirements) -> Resolution:
        machine, torch = self.facts.machine, self.facts.torch
        resolution = nearest_build(self._resolver, requirements, machine, torch)
        if torch and is_installed(resolution.choice, torch):
            another = requirements.within(f"!={torch.release}")
            return Resolver.after(resolution).resolve(another, machine)
        return resolution

    def _installed_needs(self) -> list[Need]:
        """What the rest of the environment asks of the stack. No hook ran for a published wheel."""
        needs = []
        for package in self.packages.values():
            if package.name not in STACK:
                needs += parse_needs(r for r in package.requirements_on(*STACK) if not r.url)
        present = [Need(name) for name in COMPANIONS if name in self.packages]
        return [need for need in needs if not need.extra] + present


def stale_tritons(facts: Facts, device: str) -> list[str]:
    """They share one folder, so another vendor's must go before the right one comes."""
    if not facts.torch or facts.torch.device == device:
        return []
    return sorted(filter(TRITONS.fullmatch, facts.environment.packages))


def _wheel_it_came_from(package: Package) -> File | None:
    url = package.source_url
    if not url or package.is_from_a_source_tree:
        return None
    is_gone = url.startswith("file:") and not os.path.isfile(url2pathname(urlsplit(url).path))
    return None if is_gone else parse_file(url)


def _offline(what: str) -> HatchTorchError:
    return HatchTorchError(
        f"Offline, so {what} cannot be fetched. Connect, or name a wheelhouse in PIP_FIND_LINKS "
        "or UV_FIND_LINKS."
    )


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
        if resolution.is_listed:
            raise HatchTorchError(
                f"The index at {choice.index_url} has no {name} for {choice.label}. Name a mirror "
                f"that has it in HATCH_TORCH_INDEX, or uninstall {name}."
            )
        if choice.index_url != PYPI:
            raise _offline(choice.label)
        pins[name] = Pin(name, spec)
    return pins

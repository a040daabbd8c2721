"""What the checks go by: the machine, the environment, and what was asked for."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.base.files import read_bytes
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import find_torch
from hatch_torch.model import problems, record
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.probe import probe
from hatch_torch.probe.system import System
from hatch_torch.project.locate import find_project
from hatch_torch.project.project import Project
from hatch_torch.project.settings import load_settings
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.torch_index import TorchIndex
from hatch_torch.selection.targets import Target, find_targets, find_unsupported
from hatch_torch.verifier.findings import FIX, Advice, reinstall
from hatch_torch.verifier.trial import Step


class Facts:
    def __init__(self, environment: Environment, system: System, *, static: bool) -> None:
        self.environment, self.system, self.static = environment, system, static
        self.steps: dict[str, Step] = {}  # filled in when the trial has ended
        self.torch = find_torch(environment)

        self.record: record.Record | None = None
        self.record_error: str | None = None
        if path := environment.record_path:
            try:
                self.record = record.loads(read_bytes(path))
            except (ValueError, HatchTorchError) as error:
                self.record_error = f"The record at {path} cannot be read: {error}"

        self.project = self._owning_project()
        adopted = self.project if self.project and self.project.layout else None
        self.settings = adopted.settings() if adopted else load_settings()
        # `use FILE` names a target elsewhere, which says nothing of the devices here.
        self.is_described = bool(self.settings.machine_file or (static and self.settings.machine))
        machine = self.settings.find_machine() if self.is_described else probe(system)
        self.machine = machine._replace(python=environment.python)
        self.problems = [problems.from_text(text) for text in machine.problems]
        self.targets = find_targets(self.machine)
        self.unsupported = find_unsupported(self.machine)

    def _owning_project(self) -> Project | None:
        """The project whose environment this is."""
        if self.record and self.record.uv_project and os.path.isdir(self.record.uv_project):
            return _readable_project(self.record.uv_project)
        prefix = Path(self.environment.prefix)
        name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
        for place in (".", str(prefix.parent)):
            project = _readable_project(place)
            if project and (project.workspace.root / name).resolve() == prefix.resolve():
                return project
        return None

    @cached_property
    def requirements(self) -> Requirements:
        """What was asked for at install time still holds, unless a setting now says otherwise."""
        asked, made = Requirements.of(self.settings), self.record
        if not made:
            return asked
        asked = replace(asked.within(made.requires), backends=asked.backends or made.backends)
        restated = os.environ.get("HATCH_TORCH_BACKEND", "").strip().lower() == "auto"
        if made.named and made.backend and asked.backend == "auto" and not restated:
            return replace(asked, backend="cpu" if made.device == "cpu" else made.backend)
        return asked

    @property
    def asked_for_cpu(self) -> bool:
        request = self.requirements.request_for(self.machine)
        supported = [target for target in self.targets if request.supports_device(target.device)]
        return request.backend == "cpu" or (bool(self.targets) and not supported)

    @cached_property
    def ideal(self) -> Choice | Refusal:
        """By the catalog alone, since verifying must work with no network."""
        index = TorchIndex(PYPI if self.settings.index_url == PYPI else None, offline=True)
        try:
            return Resolver(index).resolve(self.requirements, self.machine).choice
        except Refusal as refusal:
            return refusal

    @property
    def install_the_ideal(self) -> Advice:
        if isinstance(self.ideal, Refusal):
            return Advice(str(self.ideal))
        return reinstall(f"Run `{FIX}` to install {self.ideal.label}.")

    @property
    def target(self) -> Target | None:
        """The visible GPUs that torch ought to use."""
        visible = [target for target in self.targets if target.gpus]
        if not visible or self.asked_for_cpu:
            return None
        best = visible[0]
        # An integrated GPU will do beside a card only if the backend was restricted.
        restricted = self.requirements.backend != "auto" or self.requirements.backends
        for target in visible:
            will_do = restricted or target.optional == best.optional
            if will_do and self.torch and target.device == self.torch.device:
                return target
        return best

    @property
    def devices(self) -> dict[str, str]:
        """The GPUs that torch itself sees, with their names."""
        return dict(self.steps.get("devices", Step()).value or {})

    @property
    def working(self) -> list[str]:
        """The GPUs on which real work came out right. That outweighs any table."""
        return [d for d in self.devices if d in self.steps and not self.steps[d].error]


def _readable_project(folder: str) -> Project | None:
    try:
        return find_project(folder)
    except HatchTorchError:  # a broken pyproject.toml is no fault of torch's
        return None

"""What the checks go by: the machine, the environment, and what was asked for."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cached_property
from typing import TYPE_CHECKING

from hatch_torch import record, settings
from hatch_torch.confirm import Chooser
from hatch_torch.errors import HatchTorchError, Refusal
from hatch_torch.files import read_text
from hatch_torch.fit import Request
from hatch_torch.locate import find_project
from hatch_torch.probe import probe
from hatch_torch.probe.system import System
from hatch_torch.results import Choice
from hatch_torch.targets import Target, find_targets
from hatch_torch.verifier import installed
from hatch_torch.verifier.trial import Step

if TYPE_CHECKING:
    from hatch_torch.project import Project


class Facts:
    def __init__(self, *, static: bool, system: System | None = None) -> None:
        self.static = static
        self.system = system or System()
        self.steps: dict[str, Step] = {}
        self.record: record.Record | None = None
        self.record_error: str | None = None
        for path in record.find()[:1]:
            try:
                self.record = record.loads(read_text(path))
            except (ValueError, HatchTorchError) as error:
                self.record_error = f"The record at {path} cannot be read: {error}"
        self.settings = settings.load(None)
        if self.project and (self.project.table is not None or self.project.has_shared_lock):
            self.settings = self.project.settings()
        # `use FILE` names a target elsewhere, which says nothing of the devices here.
        self.stated = bool(self.settings.machine_file or (static and self.settings.machine))
        machine = self.settings.find_machine() if self.stated else probe(self.system)
        self.machine = machine._replace(python=self.system.python)
        self.targets, self.unsupported = find_targets(self.machine)
        self.packages = installed.packages()
        self.torch = installed.find_torch(self.packages, f"{self.system.os}-{self.system.arch}")

    @cached_property
    def project(self) -> Project | None:
        """The project whose environment this is."""
        if self.record and self.record.uv_project and os.path.isdir(self.record.uv_project):
            places = [self.record.uv_project]
        else:
            places = [".", os.path.dirname(sys.prefix)]
        for place in places:
            with contextlib.suppress(
                HatchTorchError
            ):  # a broken pyproject.toml is no fault of torch
                project = find_project(place)
                name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
                own = project and os.path.realpath(project.workspace.root / name)
                if project and (len(places) == 1 or own == os.path.realpath(sys.prefix)):
                    return project
        return None

    @cached_property
    def request(self) -> Request:
        """What was asked for at install time still holds, unless a setting now says otherwise."""
        request, made = self.settings.request(), self.record
        if not made:
            return request
        request = request._replace(torch=made.requires, backends=request.backends or made.backends)
        restated = os.environ.get("HATCH_TORCH_BACKEND", "").strip().lower() == "auto"
        if made.named and made.backend and request.backend == "auto" and not restated:
            request = request._replace(backend="cpu" if made.device == "cpu" else made.backend)
        return request

    @property
    def asked_for_cpu(self) -> bool:
        supported = (self.request.supports_device(target.device) for target in self.targets)
        return self.request.backend == "cpu" or (bool(self.targets) and not any(supported))

    @cached_property
    def ideal(self) -> Choice | Refusal:
        """By the catalog alone, since verifying must work with no network."""
        config = self.settings._replace(offline=True)
        if config.index_url != "pypi":
            config = config._replace(index_url=None)
        try:
            return Chooser(config).choose(self.machine, self.request)
        except Refusal as refusal:
            return refusal

    @property
    def target(self) -> Target | None:
        """The visible GPUs that torch ought to use."""
        visible = [target for target in self.targets if target.gpus and not self.asked_for_cpu]
        device = self.torch.device if self.torch else None
        best = [target for target in visible if target.optional == visible[0].optional]
        if self.request.backend != "auto" or self.request.backends:
            best = visible
        return next((target for target in best if target.device == device), (*visible, None)[0])

    @property
    def devices(self) -> dict[str, str]:
        """The GPUs that torch itself sees, with their names."""
        return dict(self.steps.get("devices", Step()).value or {})

    @property
    def working(self) -> list[str]:
        """The GPUs on which real work came out right. That outweighs any table."""
        return [d for d in self.devices if d in self.steps and not self.steps[d].error]

"""A project's locked packages for one platform, Python and backend, as a requirements file."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tomlkit

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import dig, read_toml
from hatch_torch.catalog.stack import STACK
from hatch_torch.deliver import in_place, shared_lock
from hatch_torch.lookup.exported import ExportedPackage, Line, LineWriter, read_export
from hatch_torch.model import markers
from hatch_torch.model.needs import name_of
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Route
from hatch_torch.project import forks, forwarders
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.installer_settings import uv_settings
from hatch_torch.project.layout import OWN_NAMES, SELECTOR_FOLDER, Layout
from hatch_torch.project.lock import Lock
from hatch_torch.project.project import Project
from hatch_torch.project.python import project_python
from hatch_torch.project.settings import parse_backend
from hatch_torch.project.uv_config import read_config
from hatch_torch.resolve import of_project
from hatch_torch.resolve.cutoff import Cutoff
from hatch_torch.resolve.graph import scratch
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.pinning import Pin, pin_for, pins_for
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.uv.arguments import UvArguments
from hatch_torch.uv.runner import FOR_A_SCRATCH_PROJECT, Uv


class Export(NamedTuple):
    text: str
    notes: list[str]


class Exporter:
    def __init__(
        self, project: Project, backend: str | None, python: str | None, arguments: Sequence[str]
    ) -> None:
        """`arguments` are for `uv export`, such as extras and groups."""
        self.project, self.arguments, self.notes = project, list(arguments), list[str]()
        self.parsed = UvArguments.parse(["export", *arguments], project.workspace.root)
        settings = project.settings(offline=self.parsed.has("--offline"))
        if backend is not None:
            try:
                settings = settings._replace(backend=parse_backend(backend, ("auto",)))
            except ValueError as error:
                raise HatchTorchError(f"--backend: {error}") from None
            settings.check_supported()
        self.root = project.workspace.root  # where uv is run, and so where its paths start
        self.names_a_backend = backend is not None
        found = project_python(project, python)
        if python and not found:
            raise HatchTorchError(f"uv finds no Python {python!r}. Install it, or name another.")
        self.checkout = Checkout(project, settings, found)

    def export(self) -> Export:
        with tempfile.TemporaryDirectory() as folder:
            exported = self._packages(Path(folder))
            packages = read_export(exported, self.root, self._marker_values())
            packages = [p for p in packages if not (p.is_folder and p.name in OWN_NAMES)]
            self._note_folders([p.name for p in packages if p.is_folder])
            machine, offline = self.checkout.machine, self.checkout.settings.offline
            with_hashes = "--no-hashes" not in self.arguments
            writer = LineWriter(machine, self._has_own_index, offline, with_hashes)
            lines = [writer.line(p) for p in packages if not p.is_folder]
        torch = "".join(f", torch {p.version}" for p in packages if p.name == "torch")
        header = (
            f"# By `hatch-torch export`, for {machine.platform}, Python {machine.python}{torch}."
        )
        return Export("".join(f"{line}\n" for line in (header, *self._spelled(lines))), self.notes)

    def _marker_values(self) -> dict[str, str]:
        """The one place that says which of the lock's forks is exported."""
        machine = self.checkout.machine
        values = markers.environment(machine.platform, machine.python)
        if self.project.layout is Layout.SHARED_LOCK and self.project.shared_table.forwards:
            choice = shared_lock.pick(self.checkout)
            values.update(forks.values_of(choice.backend if choice else ""))
        return values

    def _packages(self, folder: Path) -> str:
        """Return uv's export, which is for every platform. `folder` is for scratch files."""
        checkout = self.checkout
        if self.project.layout is Layout.SHARED_LOCK:
            self._bring_the_lock_up_to_date()
            choice = shared_lock.pick(checkout)
            self.notes += choice.warnings if choice else ()
            groups = shared_lock.Groups.of(self.project, choice)
            return self._uv_export(groups.options(self.arguments))
        if self.project.layout is Layout.IN_PLACE:
            if in_place.asked_for(checkout, self.arguments):
                return self._uv_export([])
            self._bring_the_lock_up_to_date()
            picked = in_place.pick(checkout)
            self.notes += picked.choice.warnings
            return self._uv_export(in_place.options(checkout, picked, self.arguments))
        if not self.names_a_backend:
            return self._uv_export([])
        if locked_choice(checkout):  # and the hook must not route for this machine instead
            return self._uv_export([], {"HATCH_TORCH_BACKEND": "locked"})
        return self._for_another_backend(folder)

    def _bring_the_lock_up_to_date(self) -> None:
        if self.parsed.may_write_lock:
            options = self.parsed.lock_options
            if self.checkout.settings.offline and "--offline" not in options:
                options.append("--offline")
            Uv.find().output("lock", *options, cwd=self.root)

    def _uv_export(
        self, options: Sequence[str], variables: Mapping[str, str | None] | None = None
    ) -> str:
        # The hashes tell two indexes' packages apart, even if they are not to be written.
        arguments = [word for word in self.arguments if word != "--no-hashes"]
        command = ["export", *arguments, *options, "--format=requirements.txt", "--no-emit-project"]
        command.append("--color=never")
        command += self._the_member_here()
        if "hatch-torch" not in map(name_of, self.project.workspace.dependencies):
            command.append("--prune=hatch-torch")
        return Uv.find().output(*command, cwd=self.root, variables=variables)

    def _for_another_backend(self, folder: Path) -> str:
        """A lock has one backend for a platform, so a scratch copy is locked with this one."""
        checkout, project = self.checkout, self.project
        if self.parsed.has("--locked", "--frozen"):
            raise HatchTorchError(
                f"uv.lock has no {checkout.settings.backend} for {checkout.machine.platform}. "
                "Leave out --locked and --frozen. The lock stays as it is either way."
            )
        pins = self._pins()
        limits = [str(pin._replace(extras=())) for pin in pins]
        scratch.write_workspace(folder, project, constraints=limits, stubbed=())
        scratch.write_preferences(folder, checkout.lock, routed=checkout.lock.routed_names)
        pyproject = read_toml(folder / "pyproject.toml")
        table, slot = pyproject["tool"]["uv"], checkout.slot
        table["environments"] = [
            f"{markers.of_platform(slot.platform)} and python_version == '{slot.python}'"
        ]
        table.pop("required-environments", None)
        with_extras = [str(pin) for pin in pins if pin.extras]
        table["override-dependencies"] = [*table.get("override-dependencies", []), *with_extras]
        if (groups := project.workspace.get("tool", "uv", "default-groups")) is not None:
            table["default-groups"] = groups
        (folder / "pyproject.toml").write_text(tomlkit.dumps(pyproject), encoding="utf-8")

        self.notes.append("uv.lock has no such build, so this was resolved beside it.")
        self.root = folder
        return self._uv_export([], FOR_A_SCRATCH_PROJECT)

    def _pins(self) -> list[Pin]:
        """With the locked release of torch, if the backend has it."""
        checkout, machine = self.checkout, self.checkout.machine
        requirements = of_project.for_lock(self.project, checkout.settings, checkout.lock)
        resolver = Resolver.of(checkout.settings, may_fall_back=False)
        locked = checkout.locked("torch")
        same = locked and resolver.attempt(requirements.within(f"=={locked.public}"), machine)
        if same and not same.faults:
            resolution = same
        else:
            resolution = resolver.resolve(self._within_the_cutoff(requirements), machine)
        if resolution.choice.index_url != PYPI and not resolution.is_listed:
            raise HatchTorchError(
                f"Offline, so {resolution.choice.label} cannot be looked up. Connect."
            )
        self.notes += resolution.choice.warnings
        pins = pins_for(resolution, resolution.request.companions)
        limits = [Pin(name, spec) for name, spec in resolution.limits.items()]
        return [*pins.values(), *map(pin_for, resolution.extensions), *limits]

    def _within_the_cutoff(self, requirements: Requirements) -> Requirements:
        """Hold the stack to the releases that `exclude-newer` allows."""
        installer = uv_settings(Uv.find().path, read_config(self.root))
        flags = [str(o) for o in self.parsed.options if o.flag.startswith("--exclude-newer")]
        installer = replace(
            installer,
            options=[f"--project={self.root}", *flags],
            has_cutoff=installer.has_cutoff or bool(flags),
        )
        cutoff = Cutoff(installer, sys.executable, offline=self.checkout.settings.offline)
        names = [name for name in STACK if name == "torch" or self.checkout.lock.is_needed(name)]
        return requirements.holding(cutoff.limits(names))

    def _the_member_here(self) -> list[str]:
        """As uv would take it from the current folder."""
        if self.parsed.has("--package", "--all-packages"):
            return []
        here = Path.cwd().resolve()
        members = self.project.family[1:]
        inside = (
            m for m in members if here.is_relative_to(m.root) and m.root.name != SELECTOR_FOLDER
        )
        return [f"--package={member.name}" for member in inside][:1]

    def _has_own_index(self, package: ExportedPackage) -> bool:
        tables = forwarders.indexes_in(self.project.workspace.root)
        for member in self.project.family:
            tables += member.get("tool", "uv", "index") or []
        declared = (str(dig(table, "url")).rstrip("/") for table in tables)
        route = self._route.get(package.name)
        is_declared = str(package.index).rstrip("/") in declared
        return is_declared or route.index is not None or "+" in package.version

    @cached_property
    def _route(self) -> Route:
        """From the lock as the export has left it."""
        slot = self.checkout.slot
        routes = Lock(self.project.lock_path).routes(range(slot.minor, slot.minor + 1))
        return routes.get(slot, Route())

    def _note_folders(self, names: list[str]) -> None:
        if names:
            self.notes.append(
                f"Left out, since a folder has no hash: {', '.join(names)}. Install with --no-deps."
            )

    def _spelled(self, lines: list[Line]) -> list[str]:
        if "--no-hashes" not in self.arguments:
            unhashed = [name_of(line.requirement) for line in lines if not line.hashes]
            if not unhashed:
                return [" \\\n    --hash=".join([line.requirement, *line.hashes]) for line in lines]
            self.notes.append(
                f"No hashes were written, since pip takes all or none, and {', '.join(unhashed)} "
                "can have none."
            )
        return [line.requirement for line in lines]

"""The build of torch for a wishlist, in an environment that may hold packages already."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from hatch_torch.base.errors import IndexFailure, Refusal
from hatch_torch.catalog.stack import COMPANIONS, STACK
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.environment.requirements import dependencies_on
from hatch_torch.index.folders import folder_files, local_path
from hatch_torch.index.wheels import File
from hatch_torch.model.machine import Machine
from hatch_torch.model.needs import Need, merged_specs
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Slot
from hatch_torch.model.versions import allows, intersect, release, some_version, without_local
from hatch_torch.project.settings import Settings
from hatch_torch.project.wishlist import Wishlist
from hatch_torch.resolve.graph.types import Dependencies, Graph, Unresolved
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver
from hatch_torch.resolve.torch_index import TorchIndex
from hatch_torch.uv.runner import uv_on_hand


def machine_for(environment: Environment, settings: Settings) -> Machine:
    """The environment's Python counts, and not the one that runs this."""
    machine = settings.find_machine()._replace(python=environment.python)
    is_intel_python = environment.marker_values["platform_machine"] == "x86_64"
    if machine.platform == "macos-aarch64" and is_intel_python and not settings.machine_file:
        return machine._replace(arch="x86_64", rosetta=True)
    return machine


class WishlistResolver:
    def __init__(
        self, wishlist: Wishlist, environment: Environment, settings: Settings, machine: Machine
    ) -> None:
        self.wishlist, self.environment, self.machine = wishlist, environment, machine
        self.settings = settings._replace(offline=settings.offline or wishlist.forbids_indexes)
        self.unresolved: Unresolved | None = None
        self.graph: Graph = {}  # what the plain installer would make of it
        self.requirements = Requirements.of(settings, wishlist.needs)
        self._refuse_a_contradiction()
        if wishlist.has_others:
            self._read_the_graph()

    def _refuse_a_contradiction(self) -> None:
        for name in STACK:
            spec = intersect(*(need.spec for need in self.wishlist.needs if need.name == name))
            if not some_version(spec):
                places = dict.fromkeys(
                    w.entry.place for w in self.wishlist.wishes if w.name == name
                )
                raise Refusal(f"No {name} is {spec}. Correct that in {' or '.join(places)}.")

    def _read_the_graph(self) -> None:
        dependencies = self._dependencies()
        try:
            self.graph = dependencies.graph(Slot.of(self.machine), {})
        except Unresolved as error:
            self.unresolved, dependencies = error, dependencies.guess()
            self.graph = dependencies.graph(Slot.of(self.machine), {})
        self.requirements = replace(self.requirements, dependencies=dependencies)

    def _dependencies(self) -> Dependencies:
        # These are slow to import, and torch alone needs none of them.
        from hatch_torch.resolve.graph.by_pip import PipWalk
        from hatch_torch.resolve.graph.by_uv_pip import UvCompile
        from hatch_torch.resolve.graph.declared import Declared, Line

        wishlist, environment = self.wishlist, self.environment
        limits = [str(w.requirement) for w in wishlist.wishes if w.entry.is_constraint]
        lines = tuple(Line(w.requirement, None) for w in wishlist.required if w.requirement)
        declared = Declared(lines).constrained(limits)
        if uv := uv_on_hand():
            preferred = {
                name: str(release(package.version)) if name in STACK else package.version
                for name, package in environment.packages.items()
                if package.is_from_a_wheel and allows(">=0.dev0", package.version)
            }
            preferred = {name: without_local(version) for name, version in preferred.items()}
            offline = self.settings.offline
            return UvCompile(
                uv, environment, wishlist, declared, preferred=preferred, offline=offline
            )
        options = [*map(str, wishlist.options), *["--no-index"] * self.settings.offline]
        return PipWalk(
            environment.interpreter,
            declared,
            options=options,
            constraints=limits,
            direct=[wish.line for wish in wishlist.required if wish.has_own_source],
            installed=environment.packages,
        )

    @property
    def warnings(self) -> list[str]:
        text = (
            "The other packages could not be resolved, so torch was chosen without regard to them."
        )
        return [f"{text}\n{self.unresolved}"] if self.unresolved else []

    @property
    def sees_everything(self) -> bool:
        return not self.unresolved and not self.wishlist.is_partial

    @property
    def wanted(self) -> list[str]:
        """The members of the stack that the install will bring, as far as is known."""
        names = {wish.name for wish in self.wishlist.required} | set(self.graph)
        return [name for name in STACK if name in names]

    @cached_property
    def specs(self) -> dict[str, str]:
        """On the stack: the wishes, and what the graph's other packages declare."""
        others = (package for name, package in self.graph.items() if name not in STACK)
        declared = [Need(name, spec) for other in others for name, spec in other.stack.items()]
        return merged_specs([*self.wishlist.needs, *declared])

    @cached_property
    def resolver(self) -> Resolver:
        wheelhouse = self._wheelhouse() if self.settings.offline else ()
        return Resolver.of(
            self.settings, may_fall_back=not self.settings.channel, wheelhouse=wheelhouse
        )

    def _wheelhouse(self) -> list[File]:
        places = self.wishlist.values("--find-links") + os.environ.get("PIP_FIND_LINKS", "").split()
        places += filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))
        folders = (Path(local_path(place) or os.path.expanduser(place)) for place in places)
        files = [file for folder in folders for file in folder_files(folder)]
        return files if any(file.name == "torch" and file.backend for file in files) else []

    def _for(self, companions: list[str]) -> Requirements:
        """A constraint on a companion that nothing wants must not hold torch back."""
        needs = [need for need in self.wishlist.needs if need.name in ("torch", *companions)]
        return self.requirements.with_needs([*needs, *map(Need, companions)])

    def around(self, torch: Torch) -> Resolution | None:
        """The installed build, if its index still has it and every package can run beside it."""
        is_the_default_indexs = "+" not in self.environment.packages["torch"].version
        index = TorchIndex(PYPI) if is_the_default_indexs else self.resolver.index
        same = self._for([name for name in self.wanted if name in COMPANIONS])
        same = same.on(torch.backend).within(f"=={torch.release}")
        try:
            return Resolver(index).attempt(same, self.machine)
        except IndexFailure:
            return None

    def afresh(self, installed: Torch | None = None) -> Resolution:
        """The best build here. Installed companions move with it."""
        present = (*self.wanted, *self.environment.packages)
        asked = self._for([name for name in COMPANIONS if name in present])
        try:
            newest = self.resolver.resolve(asked, self.machine)
        except Refusal:  # the check will name the companion that could not follow
            asked = self._for([name for name in COMPANIONS if name in self.wanted])
            newest = self.resolver.resolve(asked, self.machine)
        for spec in self._releases_that_suit_the_rest(installed):
            if allows(spec, newest.version):
                return newest
            found = Resolver.after(newest).attempt(asked.within(spec), self.machine)
            if found and _is_as_good(found, newest):
                why = f"Within torch{spec}, for the sake of what is installed."
                return replace(found, choice=found.choice.because(why))
        return newest

    def _releases_that_suit_the_rest(self, installed: Torch | None) -> Iterator[str]:
        """The better first."""
        if self.settings.channel:
            return
        staying = (
            Need("torch", without_local(str(dependency.requirement.specifier)))
            for dependency in dependencies_on(self.environment, "torch")
            if dependency.of.name not in (*STACK, *self.graph)
        )
        declared = merged_specs(staying).get("torch", "")
        wanted = intersect(declared, self.specs.get("torch", ""))
        if installed and allows(wanted, installed.release):
            yield f"=={installed.release}"
        yield declared


def _is_as_good(one: Resolution, other: Resolution) -> bool:
    needs_no_more = len(one.choice.env) <= len(other.choice.env)
    return one.serves_as_well_as(other) and one.faults <= other.faults and needs_no_more

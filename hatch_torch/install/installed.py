"""Compare what an environment already has with what is asked for."""

from __future__ import annotations

from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hatch_torch.catalog.stack import STACK, companion_spec
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.installed_torch import Torch
from hatch_torch.environment.ownership import missing_files
from hatch_torch.model.versions import allows, intersect, release
from hatch_torch.project.install_request import InstallRequest


class InstalledPackages:
    """The packages of an environment that has a torch."""

    def __init__(self, environment: Environment, torch: Torch) -> None:
        self.environment, self.packages, self.torch = environment, environment.packages, torch

    @cached_property
    def damaged(self) -> list[str]:
        """The members of the stack that have lost files."""
        lost = () if self.torch.vendor else missing_files(self.environment)
        return [package.name for package in lost if package.name in STACK]

    def has(self, name: str, spec: str) -> bool:
        """Check that a package is there within `spec`, and that a companion goes with torch.

        A vendor's 2.8.0a0+5228986 counts as 2.8.0.
        """
        if name not in self.packages:
            return False
        version = self.packages[name].version
        if name not in STACK:
            return allows(spec, version)
        if name != "torch" and not self.torch.vendor:
            spec = intersect(spec, companion_spec(name, self.torch.release))
        return allows(spec, version) or allows(spec, release(version))

    def meet(self, request: InstallRequest) -> bool:
        """Check that every requirement, with all its dependencies, is installed and whole.

        Only the installer can tell that of a folder or a URL.
        """
        is_by_name = (p.requirement and not p.requirement.url for p in request.packages)
        if request.other_inputs or not all(is_by_name):
            return False
        limits: dict[str, str] = {}
        for package in request.constraints:
            spec = str(package.requirement.specifier) if package.requirement else ""
            limits[package.name] = intersect(limits.get(package.name, ""), spec)
        queue = [package.requirement for package in request.required if package.requirement]
        followed = set()
        for requirement in queue:  # which grows
            name = canonicalize_name(requirement.name)
            spec = intersect(str(requirement.specifier), limits.get(name, ""))
            if not self.has(name, spec) or (name in STACK and name in self.damaged):
                return False
            if (reached := (name, frozenset(requirement.extras))) not in followed:
                followed.add(reached)
                queue += self._dependencies(*reached)
        return True

    def _dependencies(self, name: str, extras: frozenset[str]) -> list[Requirement]:
        if name == "torch" and self.torch.vendor:  # whose metadata is often a copy of PyTorch's
            return []
        needs = self.packages[name].requirements
        return [need for need in needs if self.environment.applies(need, extras)]

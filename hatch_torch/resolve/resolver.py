"""The one door to a choice: Requirements in, a Resolution out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from hatch_torch.base.errors import IndexFailure, Refusal
from hatch_torch.index.wheels import File
from hatch_torch.model.machine import Machine
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.project.settings import Settings
from hatch_torch.resolve.listed import choose_on
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.torch_index import TorchIndex
from hatch_torch.selection.request import Request


@dataclass(frozen=True)
class Resolution:
    choice: Choice
    machine: Machine
    request: Request
    index: TorchIndex
    fell_back: str | None = None  # why `index` is PyPI, if the PyTorch index was wanted

    @property
    def version(self) -> Version:
        return Version(self.choice.torch)

    @property
    def is_listed(self) -> bool:
        """Whether its files can be named, rather than only its version bounded."""
        return self.choice.index_url != PYPI and self.index.can_list

    @property
    def resolver(self) -> Resolver:
        """For the rest of the same install, which must not mix two indexes."""
        return Resolver(self.index, fell_back=self.fell_back)


@dataclass(frozen=True)
class Resolver:
    index: TorchIndex
    may_fall_back: bool = False  # to PyPI, when the index gives no answer
    fell_back: str | None = None

    @classmethod
    def of(
        cls, settings: Settings, *, may_fall_back: bool = True, wheelhouse: Sequence[File] = ()
    ) -> Resolver:
        """An index that the user has named is never given up."""
        index = TorchIndex.of(settings, wheelhouse)
        return cls(index, may_fall_back=may_fall_back and not settings.index_url)

    def resolve(self, requirements: Requirements, machine: Machine) -> Resolution:
        """Raises Refusal when nothing fits, and IndexFailure when the index does not say."""
        request = requirements.request_for(machine)
        try:
            choice = choose_on(self.index, machine, request)
        except IndexFailure as failure:
            if not self.may_fall_back:
                raise
            return self._fall_back(failure, requirements, machine)
        if self.fell_back:
            choice = choice.warn(self.fell_back)
        return Resolution(choice, machine, request, self.index, self.fell_back)

    def attempt(self, requirements: Requirements, machine: Machine) -> Resolution | None:
        try:
            return self.resolve(requirements, machine)
        except Refusal:
            return None

    def _fall_back(
        self, failure: IndexFailure, requirements: Requirements, machine: Machine
    ) -> Resolution:
        cause = f"{failure.cause}, so hatch-torch fell back to PyPI's builds"
        on_pypi = Resolver(TorchIndex(PYPI, offline=self.index.offline), fell_back=f"{cause}.")
        try:
            return on_pypi.resolve(requirements, machine)
        except Refusal as refusal:
            raise IndexFailure(cause, str(refusal)) from None

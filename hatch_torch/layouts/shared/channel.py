"""Find builds on the test or nightly channel, which the default index knows nothing of."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from hatch_torch.base.errors import Refusal
from hatch_torch.catalog.stack import COMPANIONS, TRITON
from hatch_torch.layouts.shared.search import BuildPin, FoundBuild, Search
from hatch_torch.layouts.shared.usage import Span, Usage
from hatch_torch.model.machine import Machine
from hatch_torch.model.results import PYPI
from hatch_torch.resolve.graph.by_uv import UvLock
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver
from hatch_torch.resolve.torch_index import TorchIndex


class ChannelSearch(Search):
    """A search that takes the channel's newest build that the project's requirements allow.

    uv.lock stays as plain uv would write it, with the newest release in it.
    """

    def __init__(
        self, usage: Usage, resolver: Resolver, attempts: UvLock, keep: Collection[str]
    ) -> None:
        """`keep` has the versions of torch that are locked, which stay while the index has them."""
        super().__init__(usage, resolver, attempts)
        self._keep = sorted({version.partition("+")[0] for version in keep}, reverse=True)

    @cached_property
    def _of_releases(self) -> Search:
        return Search(self.usage, Resolver(TorchIndex(PYPI)), self._attempts)

    def best(self, span: Span, wanted: Requirements, machine: Machine) -> FoundBuild:
        """Return the channel's build for a machine, keeping a locked version if it still suits."""
        if machine.os == "macos":  # which has no channel
            return self._of_releases.best(span, wanted, machine)
        wanted, machine = self.for_span(span, wanted), machine._replace(python=span.slot.python)
        kept = (self.resolver.attempt(wanted.within(f"=={v}"), machine) for v in self._keep)
        found = next(filter(None, kept), None) or self.resolver.resolve(wanted, machine)
        resolution = self._for_any_card(span, wanted, found)

        versions = {name: package.public for name, package in span.packages.items()}
        for name in COMPANIONS.keys() & versions.keys():
            spec = self._paired(span.packages[name], resolution)
            if not spec:
                raise Refusal(f"The channel has no {name} for torch {found.choice.label}.")
            versions[name] = spec.removeprefix("==")
        pins = self._pins(span, resolution, versions)
        if TRITON in pins and not pins[TRITON].source:
            pins[TRITON] = BuildPin(TRITON)  # the release's own may not suit this torch
        return FoundBuild(found.choice.label, pins, resolution.faults, resolution.choice.warnings)

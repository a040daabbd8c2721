"""What goes into a resolution."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hatch_torch.model.machine import Machine
from hatch_torch.model.needs import Need, merged_specs
from hatch_torch.model.versions import (
    intersect,
    some_version,
    tightest,
    typed_specifier,
    without_local,
)
from hatch_torch.project.settings import Settings
from hatch_torch.selection.request import Request

if TYPE_CHECKING:
    from hatch_torch.project.checkout import Checkout
    from hatch_torch.resolve.graph.types import Dependencies, Limits, Scope
    from hatch_torch.resolve.prebuilt import Sources


@dataclass(frozen=True)
class Requirements:
    """They hold for any machine. Markers are evaluated when one is named."""

    needs: tuple[Need, ...] = ()
    backend: str = "auto"
    backends: tuple[str, ...] = ()
    no_gpu: str | None = None
    prefer: str | None = None
    prefer_by_platform: tuple[tuple[str, str], ...] = ()  # the setting, which `prefer` beats
    limit: str = ""  # on torch. Unlike a need, it does not give way in a conflict.

    # The other packages. Without `dependencies`, torch is chosen for `needs` alone.
    dependencies: Dependencies | None = None
    scopes: frozenset[Scope] | None = None  # the parts of the graph that count; None for all
    sources: Sources | None = None
    hints_give_way: bool = False  # to a resolved graph, since `packages` would hold upgrades back
    settled_limits: Limits | None = None  # go by these, and step no package back

    # What the search through the graph has narrowed it to
    holds: tuple[Need, ...] = ()
    cuda: int | None = None
    ruled_out: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, settings: Settings, needs: Iterable[Need] = ()) -> Requirements:
        backend = settings.named_backend or "auto"
        prefer = tuple(settings.prefer.items())
        return cls(
            tuple(needs), backend, settings.backends, settings.no_gpu, prefer_by_platform=prefer
        )

    @classmethod
    def of_checkout(cls, checkout: Checkout) -> Requirements:
        return cls.of(checkout.settings, checkout.needs)

    @classmethod
    def typed(cls, settings: Settings, torch: str) -> Requirements:
        """From a specifier as someone typed it."""
        return cls.of(settings).within(without_local(typed_specifier(torch)))

    def within(self, spec: str) -> Requirements:
        return replace(self, limit=intersect(self.limit, spec))

    def preferring(self, backend: str | None) -> Requirements:
        return replace(self, prefer=backend)

    def on(self, backend: str) -> Requirements:
        """For this backend, whatever the settings say."""
        return replace(self, backend=backend, backends=())

    def among(self, backends: Iterable[str]) -> Requirements:
        return replace(self, backends=self.backends or tuple(backends))

    def with_needs(self, needs: Iterable[Need]) -> Requirements:
        return replace(self, needs=tuple(needs))

    def settled(self, limits: Limits) -> Requirements:
        return replace(self, settled_limits=limits)

    def holding(self, holds: Iterable[Need]) -> Requirements:
        return replace(self, holds=(*self.holds, *holds))

    def without(self, label: str, why: str) -> Requirements:
        return replace(self, ruled_out=(*self.ruled_out, (label, why)))

    def request_for(self, machine: Machine) -> Request:
        needs = [need for need in self.needs if need.applies(machine)]
        specs = merged_specs(need for need in needs if not need.hint)
        for hold in self.holds:
            specs[hold.name] = tightest(intersect(specs.get(hold.name, ""), hold.spec))
        for hint in (need for need in needs if need.hint):  # which may be out of date
            narrower = intersect(specs.setdefault(hint.name, ""), hint.spec)
            if some_version(narrower):
                specs[hint.name] = narrower
        return Request(
            torch=intersect(specs.pop("torch", ""), self.limit),
            companions=tuple(sorted(specs.items())),
            backend=self.backend,
            backends=self.backends,
            no_gpu=self.no_gpu,
            prefer=self.prefer or dict(self.prefer_by_platform).get(machine.platform),
            cuda=self.cuda,
            ruled_out=self.ruled_out,
        )

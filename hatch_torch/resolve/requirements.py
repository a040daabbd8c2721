"""What goes into a resolution."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hatch_torch.model.machine import Machine
from hatch_torch.model.needs import Need, merged_specs
from hatch_torch.model.versions import intersect, typed_specifier, without_local
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.settings import Settings
from hatch_torch.selection.request import Request


@dataclass(frozen=True)
class Requirements:
    """They hold for any machine. Markers are evaluated when one is named."""

    needs: tuple[Need, ...] = ()
    backend: str = "auto"
    backends: tuple[str, ...] = ()
    no_gpu: str | None = None
    prefer: str | None = None
    limit: str = ""  # on torch. Unlike a need, it does not give way in a conflict.

    @classmethod
    def of(cls, settings: Settings, needs: Iterable[Need] = ()) -> Requirements:
        backend = settings.named_backend or "auto"
        return cls(tuple(needs), backend, settings.backends, settings.no_gpu)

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

    def with_needs(self, needs: Iterable[Need]) -> Requirements:
        return replace(self, needs=tuple(needs))

    def request_for(self, machine: Machine) -> Request:
        specs = merged_specs(need for need in self.needs if need.applies(machine))
        return Request(
            torch=intersect(specs.pop("torch", ""), self.limit),
            companions=tuple(sorted(specs.items())),
            backend=self.backend,
            backends=self.backends,
            no_gpu=self.no_gpu,
            prefer=self.prefer,
        )

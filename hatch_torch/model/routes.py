"""The index that a package comes from, and the platform and Python that it is for."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.model.machine import Machine
from hatch_torch.model.versions import numbers


def is_single_page(url: str) -> bool:
    return url.endswith((".html", ".htm"))


class Index(NamedTuple):
    url: str  # with no trailing slash
    flat: bool = False  # one listing of files, and no page for each project

    def as_table(self, name: str) -> dict[str, object]:
        """Return its entry of [[tool.uv.index]], which serves only the packages sent to it."""
        table: dict[str, object] = {"name": name, "url": self.url, "explicit": True}
        return {**table, "format": "flat"} if self.flat else table


class Slot(NamedTuple):
    """One platform with one minor version of Python."""

    platform: str
    minor: int

    @classmethod
    def of(cls, machine: Machine) -> Slot:
        return cls(machine.platform, numbers(machine.python)[1])

    @property
    def python(self) -> str:
        return f"3.{self.minor}"

    @property
    def bare_machine(self) -> Machine:
        """All that is known of a teammate's machine."""
        system, _, arch = self.platform.partition("-")
        return Machine(system, arch, self.python)

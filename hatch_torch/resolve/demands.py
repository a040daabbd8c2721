"""What the packages of a graph ask of torch's build, whether or not their metadata says so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from packaging.version import Version

from hatch_torch.catalog import extensions, rules
from hatch_torch.catalog.builds import default_cuda
from hatch_torch.catalog.extensions import Releases
from hatch_torch.catalog.stack import STACK
from hatch_torch.model.backends import cuda_major
from hatch_torch.model.machine import Machine
from hatch_torch.model.versions import exact_version, intersect
from hatch_torch.resolve.graph.types import Dependency, Graph


@dataclass(frozen=True)
class Demand:
    package: Dependency
    tie: str = ""  # the releases of torch that it needs, and does not declare
    cuda: int | None = None
    oldest_card: int | None = None
    assumed_from: Version | None = None  # the newest release in the table, if this one is newer

    @property
    def stack(self) -> Mapping[str, str]:
        return self.package.stack

    @property
    def torch(self) -> str:
        return intersect(self.stack.get("torch", ""), self.tie)

    @property
    def is_optional(self) -> bool:
        return self.package.name in extensions.OPTIONAL_KERNELS


def demands_in(graph: Graph, machine: Machine) -> list[Demand]:
    """The stack's own members are left to the catalog."""
    found = (_demand(graph[name], machine) for name in sorted(graph) if name not in STACK)
    return [demand for demand in found if demand.stack or demand.tie or demand.cuda]


def _demand(package: Dependency, machine: Machine) -> Demand:
    if package.has_own_source or package.backend:  # no build of the default index's
        return Demand(package, cuda=cuda_major(package.backend or ""))
    run = package.version and extensions.facts_for(package.name, package.version)
    if run and package.version:
        is_newer = package.version > run.last
        tie = "" if "torch" in package.stack else run.stack.get("torch", "")
        # Like any other wheel's, a new release's pin tells more than the run before it.
        cuda = _cuda_by_pin(package, machine) if is_newer and run.cuda else None
        return Demand(
            package, tie, cuda or run.cuda, run.oldest_card, run.last if is_newer else None
        )
    return Demand(package, cuda=_cuda_by_pin(package, machine))


def _cuda_by_pin(package: Dependency, machine: Machine) -> int | None:
    """A compiled wheel that pins torch was built against the default index's build of it."""
    torch = exact_version(package.stack.get("torch", ""))
    if not torch or not package.is_compiled:
        return None
    return cuda_major(default_cuda(torch, machine.platform) or "")


def has_code_for(oldest_card: int | None, machine: Machine) -> bool:
    """For the best of the machine's NVIDIA cards."""
    cards = [rules.capability(g.arch) for g in machine.gpus if g.vendor == "nvidia" and g.arch]
    return not oldest_card or not cards or max(cards) >= oldest_card


def releases_where(name: str, suits: Callable[[Releases], bool]) -> str | None:
    """A specifier for the newest unbroken stretch of a package's runs that suit."""
    runs = extensions.releases_of(name)
    end = max((number for number, run in enumerate(runs) if suits(run)), default=None)
    if end is None:
        return None
    start = end
    while start > 0 and suits(runs[start - 1]):
        start -= 1
    ceiling = f"<{runs[end + 1].first}" if end + 1 < len(runs) else ""
    return intersect(f">={runs[start].first}", ceiling)

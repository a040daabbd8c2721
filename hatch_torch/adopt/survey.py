"""What `init` learns by choosing torch for a project's whole graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from hatch_torch.adopt import outlook
from hatch_torch.base.errors import HatchTorchError, IndexFailure
from hatch_torch.catalog import extensions
from hatch_torch.catalog.stack import STACK
from hatch_torch.deliver import inherited
from hatch_torch.deliver.other_platforms import OtherPlatforms
from hatch_torch.deliver.releases import at_release
from hatch_torch.model.backends import cuda_major
from hatch_torch.model.needs import name_of
from hatch_torch.model.routes import Slot
from hatch_torch.model.versions import intersect, specifier
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.project import Project
from hatch_torch.resolve import of_project
from hatch_torch.resolve.graph.types import ELSEWHERE, Dependency, Graph, Unresolved
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver


class Survey(NamedTuple):
    packages: list[str]  # for the setting of that name
    backends: list[str]  # likewise, where a wheel of the project's allows only one
    notes: list[str]
    outlook: list[str]


def survey(checkout: Checkout) -> Survey:
    requirements = of_project.for_lock(checkout.project, checkout.settings, checkout.lock)
    graph = _plain_graph(requirements, checkout.slot)
    tied = _tied_to_one_backend(requirements, checkout.project)
    notes = []
    if tied:
        notes.append(
            f"{tied.name} is required as a wheel for {tied.backend}, so `backends` allows no other "
            "build for a GPU. To lift that, name its publisher in `sources` instead."
        )
    backends = [tied.backend, "cpu"] if tied and tied.backend else []
    requirements = requirements.among(backends)
    choice, resolver = None, _by_catalog(checkout)
    try:
        resolution = _resolve(checkout, requirements)
    except HatchTorchError as error:  # other machines may well do
        notes.append(f"Warning: a sync on this machine will be refused. {error}")
    else:
        choice, resolver = resolution.choice, Resolver.after(resolution)
        notes += resolution.stepped_back
        notes += [f"Warning: {warning}" for warning in choice.warnings]

    lines: list[str] = []
    if not checkout.lock.routes_version and checkout.settings.backend not in ("none", "locked"):
        others = OtherPlatforms(checkout, requirements.settled({}), resolver, outdated=False)
        lines += outlook.with_a_hook(checkout, choice, others.routes())
    return Survey(list(_for_pip(graph, checkout.project)), backends, notes, lines)


def _by_catalog(checkout: Checkout) -> Resolver:
    return Resolver.of(checkout.settings._replace(offline=True), may_fall_back=False)


def _resolve(checkout: Checkout, requirements: Requirements) -> Resolution:
    """The index is asked only for other packages' sake, and the catalog will do without it."""
    requirements = requirements.preferring(inherited.backend(checkout, checkout.slot))
    locked = inherited.locked_torch(checkout, checkout.slot)

    def resolve_on(resolver: Resolver) -> Resolution:
        newest = resolver.resolve(requirements, checkout.machine)
        return at_release(locked, newest, requirements.settled(newest.limits)) or newest

    if requirements.dependencies is not None:
        with contextlib.suppress(IndexFailure):
            return resolve_on(Resolver.of(checkout.settings, may_fall_back=False))
    return resolve_on(_by_catalog(checkout))


def _plain_graph(requirements: Requirements, slot: Slot) -> Graph:
    try:
        return requirements.dependencies.graph(slot, {}) if requirements.dependencies else {}
    except Unresolved:  # the resolution warns of it
        return {}


def _tied_to_one_backend(requirements: Requirements, project: Project) -> Dependency | None:
    """A wheel required by its URL, whose name says which CUDA it was built for."""
    if requirements.dependencies is None:
        return None
    linux = Slot("linux-x86_64", project.typical_python)
    declared = requirements.dependencies.guess().graph(linux, {})
    by_url = (d for d in declared.values() if d.has_own_source and d.name not in STACK)
    tied = [d for d in by_url if cuda_major(d.backend or "") and None in d.scopes]
    return tied[0] if len({dependency.backend for dependency in tied}) == 1 else None


def _for_pip(graph: Graph, project: Project) -> Iterator[str]:
    """What pip's hook must be told, since it cannot see other packages' requirements."""
    declared = {None: project.dependencies} | {name_of(e): x for e, x in project.extras.items()}
    always = set(map(name_of, project.dependencies))
    for name in sorted(graph):
        version = graph[name].version
        run = extensions.facts_for(name, version) if version else None
        if name not in STACK and not (run and (run.cuda or run.stack)):
            continue
        scopes = graph[name].scopes - {ELSEWHERE}
        for scope in [None] if None in scopes else sorted(filter(None, scopes)):
            is_named = name in always or name in map(name_of, declared.get(scope, ()))
            cap = _cap(graph[name], graph, scope)
            if cap or not is_named:
                yield f"{name}{cap}; extra == '{scope}'" if scope else f"{name}{cap}"


def _cap(package: Dependency, graph: Graph, scope: str | None) -> str:
    """The upper bounds that the table of extensions would not give by itself."""
    if package.name not in STACK:
        newest = extensions.releases_of(package.name)[-1].last
        held_by_others = package.version and package.version < newest and not package.spec
        return f"<={package.version}" if held_by_others else ""
    clauses = []
    for other in graph.values():
        run = other.version and extensions.facts_for(other.name, other.version)
        in_the_table = run and other.version and other.version <= run.last and run.stack
        if other.name not in STACK and scope in other.scopes and not in_the_table:
            spec = specifier(other.stack.get(package.name, ""))
            clauses += [str(clause) for clause in spec if clause.operator not in (">", ">=")]
    return intersect(*clauses)

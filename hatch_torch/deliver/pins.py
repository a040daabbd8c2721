"""URL pins for this interpreter, for the installs that read no route."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from hatch_torch.base.errors import Refusal
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.index.wheels import newest_first
from hatch_torch.model.needs import Need
from hatch_torch.model.results import PYPI
from hatch_torch.project.checkout import Checkout
from hatch_torch.resolve import of_project
from hatch_torch.resolve.graph.declared import parse_lines
from hatch_torch.resolve.graph.types import ELSEWHERE, Scope
from hatch_torch.resolve.pinning import Pin, pin_for, pins_for
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolution, Resolver

# Makes only the extra fail, and says why where pip shows it.
_UNSATISFIABLE = Pin("torch", "==0+no.build.runs.here.see.hatch.torch.explain")
_UNROUTED = (
    "Offline, and no --find-links folder has torch, so only its version could be bounded. "
    "Run verify-torch to see whether the installed build is the right one."
)
_UNNAMED = (
    "The project does not name torch, so nothing was pinned. If another package needs "
    "it, add it to the hook's `packages` setting."
)


class Pinned(NamedTuple):
    resolution: Resolution | None  # the one to record
    requirements: list[str]
    warnings: list[str]


class _ConditionalPin(NamedTuple):
    pin: Pin
    condition: str


def from_lock(checkout: Checkout) -> list[str]:
    """`uv sync --no-editable` installs what the lock has, and the wheel must say the same."""
    needs, route = _installed_needs(checkout), checkout.locked_route
    with_torch = [package.name for package in route if package.installs_with_torch]
    pins = []
    for name in dict.fromkeys(["torch", *(need.name for need in needs), *with_torch]):
        if locked := checkout.locked(name):
            files = newest_first(locked.files, checkout.machine)
            if locked.index and files:
                pins.append(Pin.to(files[0], route.get(name).extras))
            else:
                pins.append(Pin(name, f"=={locked.version}"))
    return _requirements(_conditioned(pins, needs))


def afresh(checkout: Checkout, invocation: Invocation, *, by_uv: bool = False) -> Pinned:
    install = _Install(checkout, invocation, by_uv=by_uv)
    outcomes = install.resolve_scopes()
    pins, warnings = [], []
    for scope, outcome in outcomes.items():
        needs = install.scopes[scope]
        if isinstance(outcome, Refusal):
            warnings.append(f"The extra {scope!r} cannot be installed. {outcome}")
            pins += _conditioned([_UNSATISFIABLE], needs)
            continue
        companions = install.requirements([scope]).request_for(checkout.machine).companions
        pins += _conditioned(pins_for(outcome, companions).values(), needs)
        for extension in outcome.extensions:
            wanted_in = extension.scopes - {ELSEWHERE}
            conditions = (
                [""]
                if None in wanted_in
                else [f"extra == '{e}'" for e in sorted(map(str, wanted_in))]
            )
            pins += [_ConditionalPin(pin_for(extension), condition) for condition in conditions]
        if outcome.choice.index_url != PYPI and not outcome.is_listed:
            warnings.append(_UNROUTED)
    if not checkout.needs and not outcomes:
        warnings.append(_UNNAMED)

    asked_first = (outcomes[scope] for scope in (*install.asked, *outcomes))
    recorded = next((found for found in asked_first if isinstance(found, Resolution)), None)
    return Pinned(recorded, _requirements(pins), warnings)


class _Install:
    """The needs of one install by scope, with the user's own limits on top."""

    def __init__(self, checkout: Checkout, invocation: Invocation, *, by_uv: bool) -> None:
        self.settings, self.machine = checkout.settings, checkout.machine
        wheelhouse = invocation.wheelhouse() if self.settings.offline else ()
        self.resolver = Resolver.of(self.settings, wheelhouse=wheelhouse)
        self.users = [need for need in invocation.needs() if need.applies(self.machine)]

        self.scopes: dict[Scope, list[Need]] = {}
        wanted = _installed_needs(checkout) + [need for need in self.users if need.installs]
        for need in sorted(wanted, key=lambda need: need.extra or ""):
            self.scopes.setdefault(need.extra, []).append(need)

        project, limits = checkout.project, _users_lines(invocation)
        if by_uv:
            options = UvCommand(invocation).lock_options
            whole = of_project.for_lock(project, self.settings, checkout.lock, options, limits)
        else:
            whole = of_project.for_pip(project, self.settings, limits)
        self.whole = replace(whole, hints_give_way=False)

        extras = invocation.extras(project.root)
        self.extras_asked = (
            set(map(canonicalize_name, project.extras)) if extras is None else extras
        )
        self.asked = [
            scope
            for scope in self.scopes
            if scope is None or extras is None or canonicalize_name(scope) in extras
        ]

    def requirements(
        self, scopes: Sequence[Scope], more_extras: Iterable[str] = ()
    ) -> Requirements:
        needs = [need for scope in scopes for need in self.scopes[scope]]
        names = {"torch", *(need.name for need in needs)}
        needs += [need for need in self.users if need.name in names]
        extras = [canonicalize_name(scope) for scope in scopes if scope]
        return replace(
            self.whole.with_needs(needs), scopes=frozenset({None, *extras, *more_extras})
        )

    def resolve_scopes(self) -> dict[Scope, Resolution | Refusal]:
        """An environment has one torch, so it should suit every extra that may come with it."""
        shared = None
        if len(self.asked) > 1 or (self.asked and self.extras_asked):
            together = self.requirements(self.asked, self.extras_asked)
            shared = self.resolver.attempt(together, self.machine)
        if None in self.scopes:
            shared = shared or self.resolver.resolve(self.requirements([None]), self.machine)
            return dict.fromkeys(self.scopes, shared)

        resolver = Resolver.after(shared) if shared else self.resolver
        outcomes: dict[Scope, Resolution | Refusal] = {}
        for scope in self.scopes:
            if shared and scope in self.asked:
                outcomes[scope] = shared
                continue
            try:
                outcomes[scope] = own = resolver.resolve(self.requirements([scope]), self.machine)
                resolver = Resolver.after(own)
            except Refusal as refusal:
                outcomes[scope] = refusal
        return outcomes


def _users_lines(invocation: Invocation) -> list[str]:
    """The user's own limits on any package, which the graph must respect too."""
    required, constraints = invocation.lines()
    # Other words of the command line parse as bare names, and limit nothing.
    found = (line.requirement for line in parse_lines([*required, *constraints]))
    return [str(requirement) for requirement in found if requirement.specifier]


def _installed_needs(checkout: Checkout) -> list[Need]:
    return [need for need in checkout.needs if need.installs and need.applies(checkout.machine)]


def _conditioned(pins: Iterable[Pin], needs: Sequence[Need]) -> list[_ConditionalPin]:
    """A companion is wanted where the project names it; torch and the rest wherever any is."""
    found = []
    for pin in pins:
        naming_it = [need for need in needs if need.name == pin.name != "torch"]
        conditions = {need.condition for need in naming_it or needs}
        found += [_ConditionalPin(pin, condition) for condition in sorted(conditions)]
    return found


def _requirements(pins: Sequence[_ConditionalPin]) -> list[str]:
    always = {pin for pin, condition in pins if not condition}
    lines = [str(pin) if pin in always else f"{pin} ; {condition}" for pin, condition in pins]
    return list(dict.fromkeys(lines))

"""The choice for the project in this folder, or for no project."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.deliver import shared_lock
from hatch_torch.model.machine import Machine
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import Layout
from hatch_torch.project.locate import find_project
from hatch_torch.project.settings import Settings, load_settings
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.resolver import Resolver


class Explanation(NamedTuple):
    machine: Machine
    choice: Choice


def explain(torch: str | None, *, offline: bool, allow_pypi: bool = True) -> Explanation:
    """`torch` is a specifier to go by, in place of the project's requirements."""
    project = find_project()
    if project is None:
        settings = load_settings(offline=offline)
        machine, checkout = settings.find_machine(), None
    else:
        settings = project.settings(offline=offline)
        checkout = Checkout(project, settings)
        machine = checkout.machine

    is_routed = checkout is not None and checkout.locked_route.torch.index is not None
    resolver = _resolver(settings, allow_pypi=allow_pypi, is_routed=is_routed)
    if checkout and torch is None:
        choice = _for_the_project(checkout, resolver)
    else:
        choice = resolver.resolve(Requirements.typed(settings, torch or ""), machine).choice
    if checkout and settings.backend == "none":
        choice = choice.because("The backend is `none`, so an install changes nothing about torch.")
    return Explanation(machine, choice)


def _resolver(settings: Settings, *, allow_pypi: bool, is_routed: bool) -> Resolver:
    if settings.index_url == PYPI and not allow_pypi:
        settings = settings._replace(index_url=None, offline=True)
    return Resolver.of(settings, may_fall_back=allow_pypi and not is_routed)


def _for_the_project(checkout: Checkout, resolver: Resolver) -> Choice:
    is_shared = checkout.project.layout is Layout.SHARED_LOCK and checkout.lock.path.is_file()
    if is_shared and (picked := shared_lock.pick(checkout)):
        return picked.because("This is the best of the builds in the shared lock.")
    locked = locked_choice(checkout)
    if locked and checkout.settings.backend == "locked":
        return locked
    choice = resolver.resolve(Requirements.of_checkout(checkout), checkout.machine).choice
    if locked and locked.label != choice.label:
        return choice.because(
            f"uv.lock has {locked.label}, which runs here and is kept. To move on, run "
            "`hatch-torch use auto` and `uv sync --upgrade-package torch`."
        )
    return choice

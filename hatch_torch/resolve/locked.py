"""Whether the build in uv.lock will do for this machine. Nothing here makes a request."""

from __future__ import annotations

from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.catalog.builds import Build, builds_for
from hatch_torch.index.wheels import newest_first
from hatch_torch.model.backends import device_of
from hatch_torch.model.machine import Machine
from hatch_torch.model.results import PYPI, Choice
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.remembered import route_fingerprint
from hatch_torch.project.settings import source_urls
from hatch_torch.resolve.requirements import Requirements
from hatch_torch.resolve.torch_index import TorchIndex
from hatch_torch.selection.choose import choose
from hatch_torch.selection.reasons import UNSEEN
from hatch_torch.selection.request import Request
from hatch_torch.selection.targets import find_targets


def locked_choice(checkout: Checkout) -> Choice | None:
    """The locked build, if it is still right here."""
    settings, machine = checkout.settings, checkout.machine
    if settings.backend == "locked":
        return _whatever_is_locked(checkout)
    build = checkout.locked_torch and checkout.locked_torch.as_build(machine)
    if not build or checkout.wants_fresh_choice:
        return None
    named_url = TorchIndex.of(settings).url(build.backend, machine.os)
    if settings.index_url and _locked_url(checkout) != named_url:
        return None
    if any(_is_borrowed(checkout, name, build) for name in settings.sources):
        return None
    # The `packages` setting only steers a new choice.
    binding = Requirements.of(settings, (need for need in checkout.needs if not need.hint))
    choice = as_good_as_any(build, binding, machine)
    return choice and _with_its_reasons(choice, checkout)


def as_good_as_any(build: Build, requirements: Requirements, machine: Machine) -> Choice | None:
    """The choice of this one build, if it serves the GPUs as well as any build could."""
    request, targets = requirements.request_for(machine), find_targets(machine)
    out_of_sight = bool(targets) and not targets[0].gpus and request.backend == "auto"
    if out_of_sight and build.device != "cpu":  # whoever locked it could see more
        request = request._replace(backend=build.backend)
    try:
        choice = choose(machine, request, [build]).warn(*machine.problems)
    except Refusal:
        return None
    if out_of_sight:
        choice = choice.warn(UNSEEN)
    try:
        ideal = choose(machine, request, builds_for(machine.platform, machine.python))
    except Refusal:
        return choice
    as_good = choice.device == ideal.device and len(choice.left_out) <= len(ideal.left_out)
    return choice if as_good else None


def _is_borrowed(checkout: Checkout, name: str, build: Build) -> bool:
    """Whether a package of `sources` is locked with a wheel that another platform lent."""
    index, locked = checkout.locked_route.get(name).index, checkout.locked(name)
    if not index or not locked:
        return False
    own = source_urls(checkout.settings.sources[name], build.backend, build.version)
    return index.url not in own or not newest_first(locked.files, checkout.machine)


def _locked_url(checkout: Checkout) -> str:
    index = checkout.locked_route.torch.index
    return index.url if index else PYPI


def _whatever_is_locked(checkout: Checkout) -> Choice:
    machine, locked = checkout.machine, checkout.locked("torch")
    if not checkout.lock.routes_version or not locked:
        raise HatchTorchError(
            f"The backend is `locked`, but {checkout.lock.path} has no route for torch on "
            f"{machine.platform}. Run `uv lock` once without that setting, and commit it."
        )
    build = locked.as_build(machine)
    backend = build.backend if build else locked.backend or "cpu"
    try:
        choice = choose(machine, Request(backend=backend), [build] if build else [])
    except Refusal as refusal:
        choice = Choice(backend, locked.public, "", device_of(backend), env={}, reasons=())
        choice = choice.warn(str(refusal))
    reason = f"{choice.label} is what uv.lock has, and the backend is `locked`."
    return choice._replace(index_url=_locked_url(checkout), reasons=(reason,))


def _with_its_reasons(choice: Choice, checkout: Checkout) -> Choice:
    """uv builds once to lock and again to install. The first build's words still hold."""
    last = checkout.last
    reasons = (f"{choice.label} is what uv.lock has, and it runs here.", *choice.reasons[1:])
    if last.route == route_fingerprint(checkout.locked_route):
        if last.label == choice.label and last.machine == repr(checkout.machine):
            reasons, choice = tuple(last.reasons), choice.warn(*last.warnings)
        if last.fell_back:
            choice = choice.warn(last.fell_back)
    return choice._replace(index_url=_locked_url(checkout), reasons=reasons)

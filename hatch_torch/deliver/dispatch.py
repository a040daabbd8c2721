"""One install build: choose, deliver in the way that the installer understands, and record."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from hatch_torch.base.errors import HatchTorchError, Refusal
from hatch_torch.base.python import running_python
from hatch_torch.deliver import cautions, origin, routes_package, routes_version
from hatch_torch.deliver.build_kind import BuildKind
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.deliver.plan import Plan
from hatch_torch.deliver.planner import plan_routes
from hatch_torch.deliver.uv_command import UvCommand
from hatch_torch.model.record import Record
from hatch_torch.model.results import PYPI
from hatch_torch.model.routes import Route
from hatch_torch.project import folder
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.project import Project
from hatch_torch.project.remembered import read_use, remember, route_fingerprint
from hatch_torch.resolve.locked import locked_choice
from hatch_torch.resolve.requirements import Requirements


class Delivery(NamedTuple):
    requirements: list[str]  # to add to the project's own
    record: Record


def deliver(root: Path, kind: BuildKind) -> Delivery | None:
    """None when the backend is `none`."""
    project, invocation = Project(root), Invocation.of_parent()
    settings = project.settings(offline=invocation.offline)
    if settings.backend == "none":
        return None
    ourselves = origin.for_install(project.get("build-system", "requires") or [])
    checkout = Checkout(project, settings, running_python())
    record = Record(
        checkout.machine,
        requires=Requirements.of_checkout(checkout).request_for(checkout.machine).torch,
        named=settings.backend != "auto",
        backends=settings.backends,
    )
    if kind is BuildKind.UV_EDITABLE:
        delivery = _by_routes(checkout, record, UvCommand.running(invocation))
    else:
        delivery = _by_pins(checkout, record, kind, invocation)
    delivery.requirements.append(origin.where_it_runs(ourselves, project.requires_python))
    return delivery


def _by_routes(checkout: Checkout, record: Record, command: UvCommand) -> Delivery:
    project = checkout.project
    if "dependencies" not in (project.get("project", "dynamic") or []):
        raise HatchTorchError(
            'uv asks the hook only when [project] has dynamic = ["dependencies"]. '
            "Run `hatch-torch init` to add it."
        )
    record = record._replace(uv_project=str(project.workspace.root))
    unwatched = cautions.unwatched_members(project)
    try:
        plan = plan_routes(checkout, command)
    except Refusal as refusal:
        extras = {need.extra for need in checkout.needs if need.extra}
        if not checkout.torch_is_optional or command.asks_for(extras, project.workspace.root):
            raise
        routes = checkout.locked_routes
        version = checkout.lock.routes_version or routes_version.current(checkout)
        record = record._replace(warnings=(f"The optional torch will not work here. {refusal}",))
        remember(project.root, checkout.last._replace(route="", warnings=record.warnings))
        must_ask_again = bool(extras)  # to refuse when one of them is asked for
    else:
        floor = cautions.floor_from_uv_add(checkout, plan.choice) if command.is_add else []
        early = cautions.met_before_their_route(project, plan.routes.get(checkout.slot, Route()))
        plan = plan._replace(choice=plan.choice.warn(*floor, *early))
        routes, version = plan.routes, plan.version
        record = record.with_choice(plan.choice.warn(*unwatched))._replace(accepts=plan.accepts)
        _remember(checkout, plan)
        must_ask_again = any(
            v in routes_version.UNSETTLED for v in (version, checkout.lock.routes_version)
        )
    requirements = routes_package.write(checkout, version, routes)
    folder.watch(project.root, checkout.settings.machine_file)
    if must_ask_again or unwatched:
        folder.ask_again(project.root)
    return Delivery(requirements, record)


def _remember(checkout: Checkout, plan: Plan) -> None:
    root, route = checkout.project.root, plan.routes.get(checkout.slot, Route())
    last = checkout.noting_the_gpu(plan.choice)._replace(
        label=plan.choice.label,
        route=route_fingerprint(route),
        machine=repr(checkout.machine),
        reasons=plan.choice.reasons,
        warnings=plan.choice.warnings,
        stepped_back=plan.stepped_back,
        fell_back=plan.fell_back if plan.choice.index_url == PYPI else None,
    )
    # A wish for a fresh choice stands until the lock has caught up with it.
    lock_lags = bool(checkout.lock.routes_version) and route != checkout.locked_route
    if not (checkout.wants_fresh_choice and lock_lags):
        last = last._replace(index_setting=checkout.settings.index_url, token=read_use(root).token)
    remember(root, last)


def _by_pins(
    checkout: Checkout, record: Record, kind: BuildKind, invocation: Invocation
) -> Delivery:
    from hatch_torch.deliver import pins  # which `uv sync` never needs

    follows_the_lock = kind is BuildKind.UV_WHEEL or checkout.settings.backend == "locked"
    if follows_the_lock and (locked := locked_choice(checkout)):
        record = record.with_choice(locked)._replace(accepts=f"=={locked.torch}")
        if kind is BuildKind.UV_WHEEL:
            record = record._replace(uv_project=str(checkout.project.workspace.root))
        return Delivery(pins.from_lock(checkout), record)

    pinned = pins.afresh(checkout, invocation, by_uv=kind is BuildKind.UV_WHEEL)
    if pinned.resolution is None:
        return Delivery(pinned.requirements, record._replace(warnings=tuple(pinned.warnings)))
    choice = pinned.resolution.choice.warn(*pinned.warnings)
    accepts = f"=={choice.torch}" if pinned.resolution.is_listed else choice.bounds
    return Delivery(pinned.requirements, record.with_choice(choice)._replace(accepts=accepts))

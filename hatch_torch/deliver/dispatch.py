"""One install build: choose, deliver in the way that the installer understands, and record."""

from __future__ import annotations

import glob
from pathlib import Path

from hatch_torch import checkout
from hatch_torch.deliver import invocation, memo, origin, source
from hatch_torch.deliver.build_kind import BuildKind
from hatch_torch.deliver.memo import Delivery
from hatch_torch.deliver.plan import Plan, Planner
from hatch_torch.deliver.routes import segments
from hatch_torch.deliver.situation import Situation
from hatch_torch.errors import HatchTorchError, Refusal
from hatch_torch.files import PathLike, dig
from hatch_torch.probe.system import running_python
from hatch_torch.project import Project
from hatch_torch.record import Record
from hatch_torch.remembered import read_use, write_choice


def deliver(root: PathLike, kind: BuildKind) -> Delivery | None:
    project = Project(Path(root))
    settings = project.settings(
        offline=bool({"--offline", "--no-index"} & {*invocation.arguments()})
    )
    if settings.backend == "none":
        return None
    ourselves = origin.for_install(dig(project.data, "build-system", "requires") or [])
    ourselves = origin.where_it_runs(ourselves, project.requires_python)
    now = Situation(project, settings, running_python())
    record = Record(
        now.machine,
        requires=now.request(now.machine).torch,
        named=settings.backend != "auto",
        backends=settings.backends,
    )
    if kind is BuildKind.UV_EDITABLE:
        return _by_source(now, record, ourselves)
    lines, record = _by_pins(now, record, kind)
    return _delivery([*lines, ourselves], record)


def _delivery(requirements: list[str], record: Record) -> Delivery:
    return Delivery(requirements, record.dumps(), list(record.warnings))


def _by_source(now: Situation, record: Record, ourselves: str) -> Delivery:
    project = now.project
    if "dependencies" not in (dig(project.data, "project", "dynamic") or []):
        raise HatchTorchError(
            'uv asks the hook only when [project] has dynamic = ["dependencies"]. '
            "Run `hatch-torch init` to add it."
        )
    planner = Planner(now)
    record = record._replace(uv_project=str(project.workspace.root))
    try:
        plan = planner.plan()
    except Refusal as refusal:
        if not now.torch_is_optional:
            raise
        routes, version = now.locked_routes, now.lock.version or planner.version
        record = record._replace(warnings=(f"The optional torch will not work here. {refusal}",))
    else:
        routes, version = plan.routes, plan.version
        record = record.with_choice(plan.choice)._replace(accepts=plan.accepts)
        _remember(now, plan)
    lines = source.write(project.root, version, list(segments(routes, now.pythons)), now.needs)
    checkout.watch(project.root, now.settings.machine_file)
    delivery = _delivery([*lines, ourselves], record)
    if project.is_selector and not project.dependencies:  # their URLs could hold credentials
        delivery = delivery._replace(selector=project.data["project"])
    if planner.as_locked and not now.machine.problems:
        stated = now.settings.machine_file
        patterns = [*project.inputs, *map(glob.escape, filter(None, [stated]))]
        probed = None if stated or now.settings.machine else repr(now.machine)
        memo.keep(project.root, delivery, patterns, probed)
    return delivery


def _remember(now: Situation, plan: Plan) -> None:
    route = plan.routes.get(now.cell, ())
    last = now.last._replace(
        label=plan.choice.label,
        route=repr(route),
        machine=repr(now.machine),
        reasons=plan.choice.reasons,
        fell_back=plan.fell_back if plan.choice.index_url == "pypi" else None,
    )
    if now.settings.backend == "auto":
        last = last._replace(gpu_machine=now.gpu_machine(plan.choice))
    # A wish for a fresh choice stands until the lock has caught up with it.
    if route == now.locked_route or not now.wants_fresh_choice or not now.lock.version:
        token = read_use(now.project.root).token
        last = last._replace(index_setting=now.settings.index_url, token=token)
    write_choice(now.project.root, last)


def _by_pins(now: Situation, record: Record, kind: BuildKind) -> tuple[list[str], Record]:
    from hatch_torch.deliver import pins

    by_lock = kind is BuildKind.UV_WHEEL or now.settings.backend == "locked"
    if by_lock and (kept := now.kept()):
        folder = str(now.project.workspace.root) if kind is BuildKind.UV_WHEEL else None
        record = record.with_choice(kept)._replace(accepts=f"=={kept.torch}", uv_project=folder)
        return pins.from_lock(now), record
    choice, lines, warnings = pins.fresh(now)
    if choice is None:
        return lines, record._replace(warnings=tuple(warnings))
    exact = any(line.startswith("torch") and " @ " in line for line in lines)
    accepts = f"=={choice.torch}" if exact else choice.bounds
    return lines, record.with_choice(choice.warn(*warnings))._replace(accepts=accepts)

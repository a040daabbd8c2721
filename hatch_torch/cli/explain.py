"""`detect` and `explain`."""

from __future__ import annotations

from argparse import Namespace

from hatch_torch.cli.common import print_json, print_section
from hatch_torch.confirm import Chooser
from hatch_torch.locate import find_project
from hatch_torch.machine import Machine, inventory
from hatch_torch.results import Choice
from hatch_torch.settings import Settings, load


def _hardware(machine: Machine) -> list[str]:
    unseen = ["signs of GPUs that cannot be seen from here"] * machine.gpus_hidden
    return [str(machine), *(inventory(machine) + unseen or ["no GPU"])]


def detect(args: Namespace) -> int:
    machine = load(None).find_machine()
    if args.json:
        print_json(machine.to_json())
    else:
        print_section("Found", _hardware(machine))
        print_section("Problems", machine.problems)
    return 0


def decide(args: Namespace, *, use_pypi: bool = True) -> tuple[Machine, Choice, list[str]]:
    """The choice for the project in this folder, if there is one, and notes on its lock."""

    def chooser(settings: Settings, *, routed: bool = False) -> Chooser:
        if settings.index_url == "pypi" and not use_pypi:
            settings = settings._replace(index_url=None, offline=True)
        return Chooser(settings, may_fall_back=use_pypi and not routed)

    project = find_project()
    if project is None:
        settings = load(None, offline=args.offline)
        machine = settings.find_machine()
        return machine, chooser(settings).choose(machine, settings.request(args.torch or "")), []

    from hatch_torch.deliver import shared
    from hatch_torch.deliver.routes import torch_line
    from hatch_torch.deliver.situation import Situation

    now = Situation(project, project.settings(offline=args.offline))
    request = now.request(now.machine) if args.torch is None else now.settings.request(args.torch)
    by_shared_lock = args.torch is None and project.has_shared_lock and now.lock.path.is_file()
    if by_shared_lock and (picked := shared.pick(now)):
        return now.machine, picked, ["This is the best of the builds in the shared lock."]
    kept = now.kept() if args.torch is None else None
    if kept and now.settings.backend == "locked":
        return now.machine, kept, []
    routed = torch_line(now.locked_route).source is not None
    choice = chooser(now.settings, routed=routed).choose(now.machine, request)
    notes = []
    if kept and kept.label != choice.label:
        notes.append(
            f"uv.lock has {kept.label}, which runs here and is kept. To move on, run "
            "`hatch-torch use auto` and `uv sync --upgrade-package torch`."
        )
    if now.settings.backend == "none":
        notes.append("The backend is `none`, so an install changes nothing about torch.")
    return now.machine, choice, notes


def explain(args: Namespace) -> int:
    machine, choice, notes = decide(args)
    choice = choice._replace(reasons=(*choice.reasons, *notes))
    if args.json:
        print_json({**choice.to_json(), "machine": machine.to_json()})
        return 0
    source = "the default index" if choice.index_url == "pypi" else choice.index_url
    print_section("Found", _hardware(machine))
    print_section("Chosen", [f"torch {choice.label}, from {source}"])
    print_section("Why", choice.reasons)
    print_section("Ruled out", choice.ruled_out)
    print_section("Needs", (f"{name}={value}" for name, value in choice.env.items()))
    print_section("Warnings", choice.warnings)
    return 0

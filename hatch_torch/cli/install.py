"""`install`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from typing import Any

from hatch_torch.base.log import redacted
from hatch_torch.cli.common import print_json, say
from hatch_torch.environment.discover import find_environment
from hatch_torch.environment.environment import Environment
from hatch_torch.install import exclusive, installation
from hatch_torch.install.destination import check_destination, is_externally_managed
from hatch_torch.install.installation import Installed
from hatch_torch.install.order import Order
from hatch_torch.model.results import PYPI, Report
from hatch_torch.project.settings import load_settings
from hatch_torch.project.wishlist import Wishlist, gather


def _announce(environment: Environment, wishlist: Wishlist, order: Order) -> None:
    say(f"Environment: {environment.prefix}, {environment.found_as.value}.")
    for note in (*wishlist.notes, *order.notes):
        say(note)
    if choice := order.choice:
        source = "the default index" if choice.index_url == PYPI else choice.index_url
        say(f"Chose torch {choice.label}, from {source}. {choice.reasons[0]}")
    elif order.kept:
        say(f"torch {order.kept.version} fits, and is kept.")
    if order.is_empty:
        say("There is nothing to install.")
    for warning in order.warnings:
        say(f"Warning: {warning}")


def _check(environment: Environment) -> Report | None:
    from hatch_torch.verifier.checklist import examine

    environment = environment.read_again()
    if "torch" not in environment.packages:  # nothing asked for it
        return None
    say("Checking...")
    return examine(environment).report


def _as_json(
    environment: Environment, wishlist: Wishlist, done: Installed, report: Report | None
) -> dict[str, Any]:
    order = done.order
    wishes = [wish.line for wish in order.wishes if not wish.entry.is_constraint]
    return {
        "ok": not done.status and (report is None or report.ok),
        "environment": environment.prefix,
        "choice": order.choice.to_json() if order.choice else None,
        "kept": order.kept.version if order.kept else None,
        "requirements": [redacted(str(line)) for line in (*order.required, *wishes)],
        "notes": list(map(redacted, (*wishlist.notes, *order.notes))),
        "warnings": list(map(redacted, order.warnings)),
        "status": done.status,
        "report": report.to_json() if report else None,
    }


def install(args: Namespace) -> int:
    settings = load_settings(offline=args.offline).on_channel(args.channel)
    environment = find_environment(args.python)
    check_destination(environment)
    wishlist = gather(
        environment, settings, args.wanted, args.requirement, args.constraint, args.editable
    )
    announce = partial(_announce, environment, wishlist)
    if args.dry_run:
        done = installation.rehearse(wishlist, environment, settings, announce)
    else:
        with exclusive.locked(environment, on_wait=say) as had_to_wait:
            current = environment.read_again() if had_to_wait else environment
            done = installation.install(wishlist, current, settings, announce)

    report = None
    if done.status:
        say(f"The installer failed, with status {done.status}. Correct that, and run this again.")
        if is_externally_managed(environment):
            say(
                "This Python is externally managed. To install into it all the same, set "
                "UV_BREAK_SYSTEM_PACKAGES=1 and PIP_BREAK_SYSTEM_PACKAGES=1."
            )
    elif not (args.dry_run or args.no_verify):
        report = _check(environment)

    summary = _as_json(environment, wishlist, done, report)
    if args.json:
        print_json(summary)
    elif args.dry_run:
        print("".join(f"{line}\n" for line in summary["requirements"]), end="")
    elif report:
        print(report)
    return done.status or int(not summary["ok"])

"""`use`, `sync` and `env`."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from pathlib import Path

import hatch_torch
from hatch_torch.cli.common import print_json
from hatch_torch.deliver import sync as syncing
from hatch_torch.errors import HatchTorchError
from hatch_torch.locate import find_project, require_project
from hatch_torch.machine import read_machine
from hatch_torch.remembered import Use, read_last, write_choice
from hatch_torch.settings import from_table, parse_backend


def use(args: Namespace) -> int:
    project = require_project(adopted=True)
    try:
        backend = parse_backend(args.target)
    except ValueError as error:
        if not os.path.isfile(args.target) and not Path(args.target).suffix[1:].isalpha():
            raise HatchTorchError(str(error)) from None
        machine = read_machine(args.target)
        used, what = Use(machine=machine), f"installs for {machine}"
    else:
        settings = from_table(project.table or {})._replace(backend=backend)
        settings.check_supported()
        used, what = Use(backend), f"uses {backend}"
        if backend == "auto":
            used, what = Use(token=os.urandom(8).hex()), "chooses afresh"
            last = read_last(project.root)._replace(gpu_machine=None)
            write_choice(project.root, last)
    write_choice(project.root, used)
    print(f"From the next sync, this checkout {what}.")
    variable = "HATCH_TORCH_MACHINE" if used.machine else "HATCH_TORCH_BACKEND"
    if os.environ.get(variable):
        print(f"{variable} is set, and takes precedence until you unset it.")
    return 0


def sync(args: Namespace) -> int:
    project = require_project(syncing.folder(args.arguments), adopted=True)
    return syncing.sync(project, args.arguments)


def env(args: Namespace) -> int:
    project = find_project()
    values = syncing.variables(project) if project else hatch_torch.choose(offline=True).env
    if args.json:
        print_json(values)
    else:
        for name, value in values.items():
            print(f"export {name}={shlex.quote(value)}")
    return 0

"""`env`."""

from __future__ import annotations

import shlex
from argparse import Namespace

from hatch_torch import api
from hatch_torch.cli.common import print_json
from hatch_torch.install import sync as syncing
from hatch_torch.project.locate import find_project


def env(args: Namespace) -> int:
    project = find_project()
    values = syncing.variables(project) if project else api.choose(offline=True).env
    if args.json:
        print_json(values)
    else:
        for name, value in values.items():
            print(f"export {name}={shlex.quote(value)}")
    return 0

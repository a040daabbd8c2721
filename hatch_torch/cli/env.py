"""The `env` command, which prints the variables that this machine's build needs."""

from __future__ import annotations

import io
import sys
from argparse import Namespace

from hatch_torch import api
from hatch_torch.base.shell import Shell
from hatch_torch.cli.common import print_json
from hatch_torch.install import sync as syncing
from hatch_torch.project.locate import find_project


def env(args: Namespace) -> int:
    """Print the variables as commands for a shell, or as JSON."""
    shell = Shell.default() if args.shell is None else Shell.named(args.shell)
    project = find_project()
    values = syncing.variables(project) if project else api.choose(offline=True).env
    if args.json:
        print_json(values)
        return 0
    if shell in (Shell.SH, Shell.FISH) and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="\n")  # on Windows, they would take CR as part of the value
    for name, value in values.items():
        print(shell.set_variable(name, value))
    return 0

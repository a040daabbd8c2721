"""The `export` command, which turns the lock into requirements for plain pip."""

from __future__ import annotations

from argparse import Namespace

from hatch_torch.base import files
from hatch_torch.cli.common import say
from hatch_torch.lookup.export import Exporter
from hatch_torch.project.locate import require_adopted_project


def export(args: Namespace) -> int:
    """Write the requirements to the output file or to stdout, and any notes to stderr."""
    exporter = Exporter(require_adopted_project(), args.backend, args.python, args.arguments)
    text, notes = exporter.export()
    for note in notes:
        say(note)
    if args.output_file in (None, "-"):
        print(text, end="")
    else:
        files.write(args.output_file, text)
    return 0

"""The `hatch-torch` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from hatch_torch.cli.common import guarded

_FLAG = {"action": "store_true"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--json": {**_FLAG, "help": "print one JSON object"},
    "--offline": {**_FLAG, "help": "make no connection"},
    "--torch": {"metavar": "SPEC", "help": "a version specifier, such as '>=2.4'"},
    "--selector": {**_FLAG, "help": "keep the hook in a sub-project, so that nothing is published"},
    "--shared-lock": {**_FLAG, "help": "lock several backends side by side"},
    "--dry-run": {**_FLAG, "help": "print the diff and change nothing"},
    "--gpu": {"metavar": "ARCH", "help": "a compute capability, a gfx target or a card's name"},
    "target": {"metavar": "BACKEND|FILE|auto", "help": "a backend, a Machine file, or auto"},
    "path": {"metavar": "WHEEL|DIR", "help": "a torch wheel, or a folder with torch installed"},
}
# Each command's module under cli/, its help and its options.
_COMMANDS = {
    "init": (
        "adopt",
        "add hatch-torch to this project",
        "--selector --shared-lock --dry-run --offline",
    ),
    "remove": ("adopt", "take hatch-torch out of this project", "--dry-run"),
    "detect": ("explain", "print this machine's hardware", "--json"),
    "explain": ("explain", "the build for this machine, and why", "--torch --offline --json"),
    "use": ("checkout", "remember a target for this checkout", "target"),
    "sync": ("checkout", "`uv sync` for this machine; takes uv's arguments", ""),
    "env": ("checkout", "print the variables that this machine's build needs", "--json"),
    "builds": ("lookup", "which releases run on which GPUs", "--gpu --torch --offline --json"),
    "inspect": ("lookup", "the GPU architectures in torch's binaries", "path --json"),
    "libtorch": ("lookup", "the LibTorch archive for this machine", "--torch --offline --json"),
}


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] == ["sync"]:
        return argparse.Namespace(command="sync", arguments=words[1:])
    parser = argparse.ArgumentParser(
        prog="hatch-torch", description="Install the PyTorch build that really runs here."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary, options) in _COMMANDS.items():
        if words and words[0] in _COMMANDS and words[0] != name:
            continue
        command = commands.add_parser(name, help=summary, description=summary)
        for option in options.split():
            command.add_argument(option, **_OPTIONS[option])
    return parser.parse_args(words)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    action = getattr(import_module(f"hatch_torch.cli.{_COMMANDS[args.command][0]}"), args.command)
    return guarded("hatch-torch", lambda: action(args), as_json=getattr(args, "json", False))

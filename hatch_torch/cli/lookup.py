"""`builds`, `inspect` and `libtorch`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from itertools import groupby
from pathlib import Path

from hatch_torch.backends import toolkit
from hatch_torch.cli.common import print_json, print_section
from hatch_torch.cli.explain import decide
from hatch_torch.confirm import Chooser
from hatch_torch.errors import IndexFailure
from hatch_torch.lookup import binaries, table
from hatch_torch.lookup import libtorch as archives
from hatch_torch.settings import load
from hatch_torch.verifier import installed
from hatch_torch.versions import span, typed_specifier


def _table(rows: list[table.Row]) -> list[tuple[str, ...]]:
    """One line for each run of releases that say the same, newest first."""

    def cells(row: table.Row) -> tuple[str, ...]:
        build = row.build
        code = [target for target in build.code if target not in build.broken]
        code += [f"compute_{target}" for target in build.ptx]
        return build.backend, build.platform, row.through or " ".join(code), build.standing

    ordered = sorted(rows, key=lambda row: (*cells(row)[:2], row.build.version))
    runs = [([row.build.version for row in run], key) for key, run in groupby(ordered, cells)]
    runs.sort(key=lambda run: (run[0][-1], toolkit(run[1][0]), run[1][1][0] == "l"), reverse=True)
    return [(span(versions), *key) for versions, key in runs]


def builds(args: Namespace) -> int:
    gpu = table.parse_gpu(args.gpu) if args.gpu is not None else None
    spec = typed_specifier(args.torch or "")
    settings = load(None, offline=args.offline)
    try:
        known = table.published(Chooser(settings))
    except IndexFailure as failure:
        if settings.index_url:
            raise
        print(f"{failure.cause}, so this is the catalog alone.", file=sys.stderr)
        known = table.published(Chooser(settings._replace(offline=True)))
    rows = list(table.rows(known, gpu, spec))
    if args.json:
        print_json({"gpu": gpu and gpu._asdict(), "builds": [row.to_json() for row in rows]})
        return 0
    subject = f"{f' within torch{spec}' * bool(spec)}{f' for {gpu}' * bool(gpu)}"
    print(f"Published builds{subject}:" if rows else f"There is no published build{subject}.")
    lines = [("torch", "backend", "platform", "through" if gpu else "code", "known"), *_table(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines if rows else ():
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    return 0


def inspect(args: Namespace) -> int:
    found = binaries.inspect(Path(args.path))
    if args.json:
        print_json(found.to_json())
        return 0
    print_section("torch", filter(None, [found.version]))
    if found.device == "cpu":
        print("This is a CPU build, with no CUDA code.")
    elif found.device != "cuda":
        print(f"This is a {found.device} build, with no CUDA code. `builds` has its targets.")
    else:
        for kind in ("sass", "ptx"):
            print_section(kind.upper(), [", ".join(map(str, found.main(kind))) or "none"])
        partial = ", ".join(f"{name} ({count})" for name, count in found.partial.items())
        print_section("Partial", [f"{partial}: a few kernels, not support"] * bool(partial))
    return 0


def libtorch(args: Namespace) -> int:
    machine, choice, _ = decide(args, use_pypi=False)
    url = archives.archive_url(machine, choice)
    commands = archives.commands(machine, url)
    torch = installed.find_torch(installed.packages(), machine.platform)
    prefix = torch and os.path.join(torch.folder, "share", "cmake")
    if args.json:
        paths = {"cmake_prefix_path": os.path.abspath("libtorch"), "installed_prefix_path": prefix}
        print_json({**choice.to_json(), "url": url, "commands": commands, **paths})
        return 0
    print_section("Chosen", [f"LibTorch {choice.label}", url])
    print_section("Fetch", commands)
    print_section("Needs", (f"{name}={value}" for name, value in choice.env.items()))
    print_section("Warnings", choice.warnings)
    if torch:
        print_section("Or", [f"CMAKE_PREFIX_PATH={prefix}", f"for the installed {torch.version}"])
    return 0

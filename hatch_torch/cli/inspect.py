"""`inspect`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from hatch_torch.cli.common import print_json, print_section
from hatch_torch.lookup import binaries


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
        if partial:
            print_section("Partial", [f"{partial}: a few kernels, not support"])
    return 0

"""What the installer was asked for. It tells a hook nothing, but Linux shows its command line."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from hatch_torch.errors import HatchTorchError
from hatch_torch.project import Need, parse_needs, requirement_lines
from hatch_torch.wheels import normalized


def arguments() -> list[str]:
    try:
        line = Path(f"/proc/{os.getppid()}/cmdline").read_bytes()
    except OSError:
        return []
    words = os.fsdecode(line).split("\0")
    if words[1:2] == ["run"]:  # past the first plain word they may be the user's program's
        plain = (n for n, word in enumerate(words) if n > 1 and not word.startswith("-"))
        words = words[: next(plain, len(words))]
    return [part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])]


def _path(place: str) -> Path:
    """A path or a file URL, from where the user stood."""
    from hatch_torch.index import local_path

    stood_in = Path(f"/proc/{os.getppid()}/cwd")
    path = local_path(place) or Path(place)
    return stood_in / path if stood_in.exists() else path


def _paths(flags: Iterable[str], more: Iterable[str] = ()) -> list[Path]:
    given = [value for flag, value in pairwise(arguments()) if flag in flags]
    return [_path(place) for place in (*given, *more) if place]


def _words(*variables: str) -> list[str]:
    return [word for name in variables for word in os.environ.get(name, "").split()]


def find_links() -> list[Path]:
    by_uv = os.environ.get("UV_FIND_LINKS", "").split(",")
    return _paths(("-f", "--find-links"), [*_words("PIP_FIND_LINKS"), *by_uv])


def extras(root: Path) -> set[str] | None:
    """The extras asked of the project in `root`. None unless the command line plainly says."""
    words = arguments()
    if {"-r", "--requirement", "--requirements", "--extra", "--all-extras"} & {*words}:
        return None
    asked = [
        listed
        for place, _, listed in (word.partition("[") for word in words)
        if place and os.path.realpath(_path(place)) == os.path.realpath(root)
    ]
    return set(map(normalized, re.findall(r"[\w.-]+", " ".join(asked)))) if asked else None


def _lines(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        # Reading a pipe would take it from the installer, which reports a bad file by itself.
        with contextlib.suppress(HatchTorchError):
            yield from requirement_lines(file) if os.path.isfile(file) else ()


def needs() -> Iterator[Need]:
    """The user's own requirements and constraints on the stack, which a pin must not break."""
    words = arguments()
    required = [
        # After a flag, a bare name may be its value, as in `--no-binary torch`.
        *(word for before, word in pairwise(words) if before[:1] != "-" or not word.isalpha()),
        *_lines(_paths(("-r", "--requirement", "--requirements"))),
    ]
    variables = _words("PIP_CONSTRAINT" if "PIP_BUILD_TRACKER" in os.environ else "UV_CONSTRAINT")
    constraints = _lines(_paths(("-c", "--constraint", "--constraints"), variables))
    for lines, installs in ((required if "install" in words else (), True), (constraints, False)):
        for line in lines:
            with contextlib.suppress(HatchTorchError):
                yield from parse_needs([line], installs=installs)

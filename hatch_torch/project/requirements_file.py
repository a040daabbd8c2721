"""Requirements files, as pip and uv read them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import read_bytes

_INCLUDE = re.compile(r"(?P<flag>--requirements?|--constraints?|-r|-c)[\s=]*(?P<path>.+)")
_COMMENT = re.compile(r"(^|\s)#.*")
_TRAILING_OPTIONS = re.compile(r"\s--.*")  # such as --hash


@dataclass
class RequirementsFile:
    """What a file says together with those that it includes, without options and hashes."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)


def read_requirements(path: Path, *, as_constraints: bool = False) -> RequirementsFile:
    found = RequirementsFile()
    _read_into(found, path, as_constraints=as_constraints)
    return found


def _read_into(found: RequirementsFile, path: Path, *, as_constraints: bool) -> None:
    if any(path.resolve() == seen.resolve() for seen in found.paths):
        return
    found.paths.append(path)
    for line in _logical_lines(path):
        if include := _INCLUDE.fullmatch(line):
            included = path.parent / include["path"].strip("\"'")
            constrains = as_constraints or include["flag"].lstrip("-").startswith("c")
            if included.is_file():  # a URL or a missing file is the installer's to deal with
                _read_into(found, included, as_constraints=constrains)
        elif not line.startswith("-"):
            lines = found.constraints if as_constraints else found.requirements
            lines.append(_TRAILING_OPTIONS.sub("", line).strip())


def _logical_lines(path: Path) -> Iterator[str]:
    data = read_bytes(path)
    try:
        # Both installers take the UTF-16 of PowerShell's `pip freeze >`, as json does.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise HatchTorchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    uncommented = "\n".join(_COMMENT.sub("", line).rstrip() for line in text.splitlines())
    for line in f"{uncommented}\n".replace("\\\n", "").splitlines():
        expanded = re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), line)
        if expanded.strip():
            yield expanded.strip()

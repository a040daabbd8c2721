"""Requirements files, as pip and uv read them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import read_bytes
from hatch_torch.base.log import redacted

Source = Path | str  # a file, or a URL
Fetch = Callable[[str], bytes]

_OPTION = re.compile(r"""(--[\w-]+|-\w)[\s=]*("[^"]*"|'[^']*'|(?!-).*?(?=\s+--?[a-z]|$))?""")
_LONG_NAMES = {
    "-r": "--requirement",
    "--requirements": "--requirement",
    "-c": "--constraint",
    "--constraints": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_COMMENT = re.compile(r"(^|\s)#.*")
_TRAILING_OPTIONS = re.compile(r"\s(?=--[a-z])")
_DEEPEST_INCLUDE = 100


def expanded(text: str) -> str:
    """With each ${VARIABLE} filled in. That may be a secret, so files get the text as written."""
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


class Entry(NamedTuple):
    """One requirement or constraint, as it is written."""

    text: str
    place: str  # where it stands, for messages
    hashes: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # its other options
    is_editable: bool = False
    is_constraint: bool = False

    def __str__(self) -> str:
        words = ["-e"] if self.is_editable else []
        hashes = (f"--hash={digest}" for digest in self.hashes)
        return " ".join([*words, self.text, *self.settings, *hashes])


class Option(NamedTuple):
    """One that holds for the whole install, such as an index."""

    flag: str
    value: str
    place: str

    def __str__(self) -> str:
        return f"{self.flag} {self.value}".rstrip()


@dataclass
class RequirementsFile:
    """What a file says together with those that it includes."""

    entries: list[Entry] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    unread: list[Option] = field(default_factory=list)  # includes: URLs, and missing files

    @property
    def requirements(self) -> list[str]:
        return [expanded(e.text) for e in self.entries if not (e.is_constraint or e.is_editable)]

    @property
    def constraints(self) -> list[str]:
        return [expanded(entry.text) for entry in self.entries if entry.is_constraint]


def read_requirements(
    source: Source, *, as_constraints: bool = False, fetch: Fetch | None = None
) -> RequirementsFile:
    """Without `fetch`, no URL is followed."""
    reader = _Reader(fetch)
    reader.read(source, as_constraints=as_constraints)
    return reader.found


def write_lines(path: Path, lines: Iterable[object]) -> str:
    """Write a scratch requirements file. The BOM keeps pip from taking the locale's encoding."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8-sig")
    return str(path)


def source_named(name: str, included_by: Source = Path()) -> Source:
    if isinstance(included_by, str):
        return urljoin(included_by, name)
    if re.match(r"https?://", name, re.IGNORECASE):
        return name
    if name.startswith("file:"):
        from urllib.request import url2pathname  # slow to import

        return Path(url2pathname(urlsplit(name).path))
    return included_by.parent / name


class _Reader:
    def __init__(self, fetch: Fetch | None) -> None:
        self.fetch, self.found = fetch, RequirementsFile()
        self.seen: set[tuple[str, bool]] = set()

    def read(self, source: Source, *, as_constraints: bool, depth: int = 0) -> None:
        name = redacted(str(source))
        if depth > _DEEPEST_INCLUDE:
            raise HatchTorchError(f"{name} is included through over {depth - 1} files. Join some.")
        identity = os.path.realpath(source) if isinstance(source, Path) else source
        if (identity, as_constraints) in self.seen:
            return
        self.seen.add((identity, as_constraints))
        for number, line in _logical_lines(self._content(source), name):
            place = f"{name}, line {number}"
            if not line.startswith("-") or re.match(r"-e|--editable\b", line):
                self.found.entries.append(_entry(line, place, is_constraint=as_constraints))
                continue
            for option in _options(line, place):
                if option.flag not in ("--requirement", "--constraint"):
                    self.found.options.append(_anchored(option, source))
                    continue
                included = source_named(expanded(option.value), source)
                if os.path.isfile(included) if isinstance(included, Path) else self.fetch:
                    constrains = as_constraints or option.flag == "--constraint"
                    self.read(included, as_constraints=constrains, depth=depth + 1)
                else:
                    self.found.unread.append(option)

    def _content(self, source: Source) -> bytes:
        if isinstance(source, str):
            return self.fetch(source) if self.fetch else b""
        if source not in self.found.paths:
            self.found.paths.append(source)
        return read_bytes(source)


def _options(line: str, place: str) -> list[Option]:
    found = [
        Option(_LONG_NAMES.get(flag, flag), value.strip().strip("\"'"), place)
        for flag, value in _OPTION.findall(line)
    ]
    return found or [Option(line, "", place)]


def _anchored(option: Option, source: Source) -> Option:
    """A folder of wheels is looked for beside the file first."""
    if option.flag == "--find-links" and option.value and isinstance(source, Path):
        beside = source.parent / expanded(option.value)
        if os.path.exists(beside):
            return option._replace(value=beside.resolve().as_uri())
    return option


def _entry(line: str, place: str, *, is_constraint: bool) -> Entry:
    text, *options = map(str.strip, _TRAILING_OPTIONS.split(line))
    hashes = [re.sub(r"--hash[\s=]*", "", o) for o in options if o.startswith("--hash")]
    settings = [option for option in options if not option.startswith("--hash")]
    text, is_editable = re.subn(r"^(-e|--editable)[\s=]*", "", text)
    return Entry(text, place, tuple(hashes), tuple(settings), bool(is_editable), is_constraint)


def _logical_lines(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line."""
    try:
        # Both installers take the UTF-16 of PowerShell's `pip freeze >`, as json does.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise HatchTorchError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        line = _COMMENT.sub("", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []

"""What `uv export` lists, as requirements that need no index but the default one.

uv is asked for a requirements file, and the lock says where each line's files are. To write a
pylock.toml instead, uv would download every platform's wheels that have no hash.
"""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import read_toml
from hatch_torch.index import http
from hatch_torch.index.folders import local_path
from hatch_torch.index.wheels import File, newest_first, parse_file
from hatch_torch.model.machine import Machine

_Entry = dict[str, Any]  # a package of uv.lock
_FOLDER_SOURCES = ("directory", "editable", "virtual")


class Line(NamedTuple):
    requirement: str
    hashes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportedPackage:
    name: str
    version: str = ""
    hashes: tuple[str, ...] = ()  # of all its files, as far as the lock has them
    url: str | None = None  # of an archive or a repository
    index: str | None = None
    files: Mapping[File, str] = field(default_factory=dict)  # on the index, each with its hash
    is_folder: bool = False


def read_export(text: str, root: Path, marker_values: dict[str, str]) -> list[ExportedPackage]:
    """Return the packages of an export that apply to one machine. `root` holds the lock."""
    lines = _applying_lines(text, marker_values)
    entries = []
    for entry in read_toml(root / "uv.lock").get("package", []):
        forks = entry.get("resolution-markers")
        if not forks or any(Marker(marker).evaluate(marker_values) for marker in forks):
            entries.append(entry)
    candidates = [_entries_for(line, entries, root) for line in lines]

    # Two indexes can hold one version. The packages that need it say which they mean.
    edges = [edge for found in candidates for edge in found[0].get("dependencies", [])]
    sources = [(edge["name"], edge.get("source")) for edge in edges]
    packages = []
    for line, found in zip(lines, candidates, strict=True):
        meant = (entry for entry in found if (entry["name"], entry["source"]) in sources)
        packages.append(_describe(line, next(meant, found[0]), root))
    return packages


def _applying_lines(text: str, marker_values: dict[str, str]) -> list[Line]:
    lines = []
    for line in map(str.strip, text.replace("\\\n", "").splitlines()):
        if not line or line.startswith(("#", "--")):
            continue
        written, *hashes = re.split(r"\s+--hash=", line)
        requirement, _, marker = written.removeprefix("-e ").partition(" ; ")
        if not marker or Marker(marker).evaluate(marker_values):
            lines.append(Line(requirement, tuple(hashes)))
    return lines


def _entries_for(line: Line, entries: list[_Entry], root: Path) -> list[_Entry]:
    """Find the lock's entries that a line may stand for, the likeliest first."""
    found = [entry for entry in entries if _is_named_by(line.requirement, entry, root)]
    if not found:
        raise HatchTorchError(
            f"uv exported {line.requirement}, which uv.lock does not hold. Run `uv lock`."
        )
    return sorted(
        found, key=lambda entry: set(_files(entry, root).values()).isdisjoint(line.hashes)
    )


def _is_named_by(requirement: str, entry: _Entry, root: Path) -> bool:
    source = entry["source"]
    if "registry" in source:
        return requirement == f"{entry['name']}=={entry['version']}"
    if "git" in source or "url" in source:
        return requirement.startswith(f"{entry['name']} @ ")
    if re.match(r"[\w.-]+(==| @ )", requirement):
        return False
    (path,) = source.values()
    return bool(
        (root / path).resolve() == (root / (local_path(requirement) or requirement)).resolve()
    )


def _describe(line: Line, entry: _Entry, root: Path) -> ExportedPackage:
    name, version, source = entry["name"], entry.get("version", ""), entry["source"]
    if "registry" in source:
        index, files = source["registry"], _files(entry, root)
        return ExportedPackage(name, version, line.hashes, index=index, files=files)
    if any(kind in source for kind in _FOLDER_SOURCES):
        return ExportedPackage(name, version, is_folder=True)
    if "path" in source:
        return ExportedPackage(
            name, version, line.hashes, (root / source["path"]).resolve().as_uri()
        )
    return ExportedPackage(name, version, line.hashes, line.requirement.partition(" @ ")[2])


def _files(entry: _Entry, root: Path) -> dict[File, str]:
    files = {}
    for described in (*entry.get("wheels", ()), entry.get("sdist", {})):
        url = described.get("url", "")
        if "path" in described and "registry" in entry["source"]:
            url = (root / entry["source"]["registry"] / described["path"]).resolve().as_uri()
        if file := parse_file(url.partition("#")[0]):
            files[file] = described.get("hash", "")
    return files


@dataclass(frozen=True)
class LineWriter:
    machine: Machine
    has_own_index: Callable[[ExportedPackage], bool]
    offline: bool
    with_hashes: bool

    def line(self, package: ExportedPackage) -> Line:
        """Name a package by its version if the default index has it, and otherwise by URL."""
        name, files = package.name, package.files
        if package.url:
            hashes = package.hashes
            if not hashes and not package.url.startswith("git+"):
                hashes = self._download_and_hash(package.url.partition("#")[0])
            return Line(f"{name} @ {package.url}", hashes)
        fitting = newest_first(files, self.machine)
        if self.has_own_index(package) or any(local_path(file.url) for file in files):
            if not fitting:
                raise HatchTorchError(
                    f"The lock has no file of {name} {package.version} for {self.machine}. "
                    "Name another Python with --python, or another backend with --backend."
                )
            url, digest = fitting[0].url, files[fitting[0]]
            return Line(f"{name} @ {url}", (digest,) if digest else self._download_and_hash(url))
        # Any of them, since the installer knows better which one suits its system.
        hashes = package.hashes
        for file in fitting:
            if not files[file]:
                hashes += self._download_and_hash(file.url)
        return Line(f"{name}=={package.version}", hashes)

    def _download_and_hash(self, url: str) -> tuple[str, ...]:
        """The PyTorch index lists some files without a hash."""
        path = local_path(url)
        if not self.with_hashes or (self.offline and not path):
            return ()
        with path.open("rb") if path else tempfile.TemporaryFile() as file:
            if not path and http.get(url, spill=file) is None:
                raise http.failure(url, "does not have that file")
            file.seek(0)
            digest = hashlib.sha256()
            while chunk := file.read(2**20):
                digest.update(chunk)
        return (f"sha256:{digest.hexdigest()}",)

"""What uv exports, as requirements that need no index but the default one."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import dig
from hatch_torch.index import http
from hatch_torch.index.folders import local_path
from hatch_torch.index.wheels import File, newest_first, parse_file
from hatch_torch.model.machine import Machine

Package = dict[str, Any]  # an entry of a pylock.toml


class Line(NamedTuple):
    requirement: str
    hashes: tuple[str, ...] = ()


def applying(packages: list[Package], marker_values: Mapping[str, str]) -> list[Package]:
    return [
        p
        for p in packages
        if "marker" not in p or Marker(p["marker"]).evaluate(dict(marker_values))
    ]


class LineWriter:
    def __init__(
        self,
        machine: Machine,
        root: Path,
        has_own_index: Callable[[Package], bool],
        *,
        offline: bool,
    ) -> None:
        """`root` is the folder that relative paths start from."""
        self.machine, self.root = machine, root
        self.has_own_index, self.offline = has_own_index, offline

    def line(self, package: Package) -> Line:
        name = package["name"]
        if vcs := package.get("vcs"):
            return Line(f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_within(vcs)}")
        if archive := package.get("archive"):
            url = self._url(archive)
            return Line(f"{name} @ {url}{_within(archive)}", _hashes(archive) or self._hash(url))
        entries = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
        files = dict(self._files(entries))
        fitting = newest_first(files, self.machine)
        if self.has_own_index(package) or any("url" not in entry for entry in entries):
            if not fitting:
                raise HatchTorchError(
                    f"The lock has no file of {name} {package['version']} for {self.machine}. "
                    "Name another Python with --python, or another backend with --backend."
                )
            url = fitting[0].url
            return Line(f"{name} @ {url}", _hashes(files[fitting[0]]) or self._hash(url))
        # Any of them, since the installer knows better which one suits its system.
        hashes = tuple(digest for entry in entries for digest in _hashes(entry))
        if not hashes:
            hashes = tuple(digest for file in fitting for digest in self._hash(file.url))
        return Line(f"{name}=={package['version']}", hashes)

    def _files(self, entries: list[Package]) -> Iterator[tuple[File, Package]]:
        for entry in entries:
            if file := parse_file(self._url(entry)):
                yield file, entry

    def _url(self, entry: Package) -> str:
        url = entry.get("url") or (self.root / entry["path"]).resolve().as_uri()
        return str(url).partition("#")[0]

    def _hash(self, url: str) -> tuple[str, ...]:
        """The PyTorch index lists some files without one."""
        path = local_path(url)
        if self.offline and not path:
            return ()
        with path.open("rb") if path else tempfile.TemporaryFile() as file:
            if not path and http.get(url, spill=file) is None:
                raise http.failure(url, "does not have that file")
            file.seek(0)
            digest = hashlib.sha256()
            while chunk := file.read(2**20):
                digest.update(chunk)
        return (f"sha256:{digest.hexdigest()}",)


def _hashes(entry: Package) -> tuple[str, ...]:
    return tuple(f"{kind}:{digest}" for kind, digest in (dig(entry, "hashes") or {}).items())


def _within(entry: Package) -> str:
    return f"#subdirectory={entry['subdirectory']}" if entry.get("subdirectory") else ""

"""Distribution files, as their names describe them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from hatch_torch.backends import from_local
from hatch_torch.catalog.rules import system_version
from hatch_torch.machine import Machine
from hatch_torch.markers import ARCH_ALIASES
from hatch_torch.versions import Release, allows, dotted, release

# Final releases only. A wheel variant has one more field at the end, and so does not match.
_FILENAME = re.compile(
    r"(?P<name>[A-Za-z]\w*(?:[-.][A-Za-z]\w*)*)-(?P<version>\d+(?:\.\d+)*(?:\.post\d+)?)"
    r"(?:\+(?P<local>[\w.]+?))?"
    r"(?:(?:-(?P<build>\d\w*))?-(?P<python>(?:py|cp)\d[\w.]*)-(?P<abi>[\w.]+)-(?P<platform>[\w.]+)\.whl"
    r"|\.tar\.gz)",
    re.ASCII,
)
_OLD_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_PYTHONS = [f"3.{minor}{free}" for minor in range(7, 31) for free in ("", "t")]


class File(NamedTuple):
    url: str
    name: str
    version: str  # without the local part
    local: str
    build: str
    python: str  # "" for an sdist
    abi: str
    platforms: str
    sha256: str = ""
    sidecar: str | None = None  # the .metadata file's hash: "" for unknown, None for no file

    @property
    def filename(self) -> str:
        return unquote(self.url.rpartition("/")[2])

    @property
    def number(self) -> Release:
        return release(self.version)

    @property
    def backend(self) -> str:
        return from_local(self.local)

    @property
    def pythons(self) -> frozenset[str]:
        return _pythons(self.python or "py3", self.abi or "none")

    def floor(self, platform: str) -> Release | None:
        """The oldest glibc or macOS that it runs on; None if it is for another platform."""
        return _floor(self.platforms or "any", platform)

    def fits(self, machine: Machine) -> bool:
        floor, have = self.floor(machine.platform), system_version(machine)
        return floor is not None and (not have or have >= floor) and machine.python in self.pythons

    @property
    def pinned_url(self) -> str:
        return f"{self.url}#sha256={self.sha256}" if self.sha256 else self.url


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: object) -> str:
    found = re.match(r"\s*([\w.-]+)", requirement) if isinstance(requirement, str) else None
    return normalized(found[1]) if found else ""


def parse_file(url: str, sha256: str = "", sidecar: str | None = None) -> File | None:
    filename = unquote(url.rpartition("/")[2])
    found = _FILENAME.fullmatch(filename) if len(filename) < 256 else None
    if not found:
        return None
    name, version, local, build, python, abi, platforms = found.groups("")
    return File(
        url, normalized(name), version, local, build, python, abi, platforms, sha256, sidecar
    )


@cache
def _pythons(python: str, abi: str) -> frozenset[str]:
    tags = python.split(".")
    if "py3" in tags:
        return frozenset(_PYTHONS)
    versions = [f"3.{tag[3:]}" for tag in tags if tag[2:3] == "3" and tag[3:].isdigit()]
    if not versions:
        return frozenset()
    if abi.startswith("abi3"):
        oldest = min(map(release, versions))
        return frozenset(
            p for p in _PYTHONS if release(p) >= oldest and (p[-1] != "t" or "abi3t" in abi)
        )
    return frozenset(version + "t" * abi.endswith("t") for version in versions)


@cache
def _floor(tags: str, platform: str) -> Release | None:
    floors: list[Release] = []
    for tag in tags.split("."):
        found = re.fullmatch(r"(manylinux\d*|linux|macosx|win)_(?:(\d+)_(\d+)_)?(\w+)", tag)
        if tag == "any":
            floors.append(())
        elif found:
            kind, major, minor, arch = found.groups()
            system = {"macosx": "macos", "win": "windows"}.get(kind, "linux")
            arches = (
                ("x86_64", "aarch64") if arch == "universal2" else (ARCH_ALIASES.get(arch, arch),)
            )
            if any(platform == f"{system}-{arch}" for arch in arches):
                floors.append((int(major), int(minor)) if major else _OLD_MANYLINUX.get(kind, ()))
    return min(floors, default=None)


def newest_first(files: Iterable[File], machine: Machine, spec: str = "") -> list[File]:
    """The files that fit, in an installer's order of preference."""
    fitting = [
        file
        for file in files
        if file.fits(machine) and (allows(spec, file.version) or allows(spec, _full(file)))
    ]
    return sorted(
        fitting,
        key=lambda f: (f.number, f.version, bool(f.local), bool(f.python), release(f.build)),
        reverse=True,
    )


def _full(file: File) -> str:
    return f"{dotted(file.number)}+{file.local}" if file.local else file.version

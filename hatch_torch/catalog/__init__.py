"""The published builds of torch, as data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from hatch_torch.backends import device_of, toolkit
from hatch_torch.versions import Release, dotted, release

FOLDER = os.path.dirname(__file__)
PLATFORMS = (
    "linux-x86_64",
    "linux-aarch64",
    "windows-x86_64",
    "windows-aarch64",
    "macos-aarch64",
    "macos-x86_64",
)
COMPANIONS = ("torchvision", "torchaudio", "torchcodec")
STACK = ("torch", *COMPANIONS)
STANDINGS = {"m": "measured", "u": "upstream", "r": "reported", "i": "inferred", "?": "unknown"}

# From ROCm 7.14 the libraries come as one package per target.
FIRST_ROCM_SDK = (7, 14)
ROCM_SDK_TARGETS = tuple(
    f"gfx{target}"
    for family in (
        ("908", "90a", "942", "950"),
        (1010, 1011, 1012, *range(1030, 1037)),
        (*range(1100, 1104), *range(1150, 1154)),
        (1200, 1201, 1250),
    )
    for target in family
)


class Build(NamedTuple):
    version: Release
    backend: str
    platform: str
    pythons: Sequence[str]
    floor: Release = ()  # the oldest glibc or macOS
    code: Sequence[str] = ()  # SASS ("86") or gfx targets
    ptx: Sequence[str] = ()
    broken: Sequence[str] = ()
    mps: Release = ()
    pypi: bool = False
    exists: str = "yes"  # or "unconfirmed", "guess", or why the index cannot supply it
    standing: str = ""  # how `code` is known; "assumed" for a release that the catalog lacks

    @property
    def label(self) -> str:
        return f"{dotted(self.version)}+{self.backend}"

    @property
    def by_amd(self) -> bool:
        """Only AMD's own index has ROCm for Windows."""
        return self.platform.startswith("windows") and device_of(self.backend) == "rocm"


@cache
def rows(table: str) -> list[list[str]]:
    with open(os.path.join(FOLDER, f"{table}.tsv"), encoding="utf-8") as file:
        return [line.split("\t") for line in file.read().splitlines() if line[0] != "#"]


def _value(fact: str) -> str:
    return fact[:-2]


@cache
def _items(fact: str) -> Sequence[str]:
    return tuple(fact[:-2].split(",")) if len(fact) > 2 else ()


@cache
def index_builds(platform: str) -> tuple[Build, ...]:
    """What the PyTorch index has, and for Windows a guess at what AMD's has."""
    builds = [
        Build(
            release(version),
            backend,
            platform,
            _items(pythons),
            release(glibc),
            _items(code),
            _items(ptx),
            _items(broken),
            exists="yes" if published[-1] in "mur" else "unconfirmed",
            standing=STANDINGS.get(code[-1], ""),
        )
        for version, backend, where, published, pythons, glibc, code, ptx, broken in rows("builds")
        if where == platform
    ]
    if platform == "windows-x86_64":
        builds += [
            build._replace(platform=platform, floor=(), code=ROCM_SDK_TARGETS, exists="guess")
            for build in index_builds("linux-x86_64")
            if device_of(build.backend) == "rocm"
            and toolkit(build.backend) >= FIRST_ROCM_SDK
            and build.exists == "yes"
        ]
    return tuple(builds)


@cache
def pypi_builds(platform: str, python: str) -> tuple[Build, ...]:
    """Each release's default build. The macOS floor can differ by Python."""
    twins = {(build.version, build.backend): build for build in index_builds(platform)}
    builds: dict[Release, Build] = {}
    for text, backend, where, pythons, floor, mps in rows("pypi"):
        version = release(text)
        if where == platform and (version not in builds or python in _items(pythons)):
            name = "mps" if mps != "-" else _value(backend)
            builds[version] = twins.get(
                (version, name), Build(version, name, platform, ())
            )._replace(
                pythons=_items(pythons),
                floor=release(floor),
                mps=release(mps),
                pypi=True,
                exists="yes",
            )
    return tuple(builds.values())


def old_builds() -> list[Build]:
    """torch 1.x, for look-up only."""
    return [
        Build(release(version), backend, PLATFORMS[0], (), (), _items(code), standing="reported")
        for version, backend, code in rows("old")
    ]


def builds_for(platform: str, python: str, *, pypi: bool = False) -> tuple[Build, ...]:
    """Macs always go by PyPI, whose rows are measured."""
    if pypi or platform.startswith("macos"):
        return pypi_builds(platform, python)
    return index_builds(platform)


@cache
def known_backends() -> tuple[str, ...]:
    return (*dict.fromkeys(row[1] for row in rows("builds")), "mps")


@cache
def newest_release() -> Release:
    return max(release(row[0]) for row in rows("companions"))


def is_recent(build: Build) -> bool:
    """Whether its backend may have releases that the catalog has not heard of."""
    major, minor = newest_release()[:2]
    return build.version >= (major, minor - 2)


@cache
def newest_python() -> int:
    return max(release(python)[1] for python in _items(rows("pypi")[-1][3]))


def describe(version: Release, backend: str | None, known: Sequence[Build]) -> Build | None:
    """A build among `known`, or else an assumption from its nearest relative there.

    A backend that the catalog lacks borrows from the one before it, except across CUDA majors,
    where both the driver floor and the architectures move.
    """
    relatives = [build for build in known if backend in (None, build.backend)]
    if backend and not relatives:
        device, number = device_of(backend), toolkit(backend)
        relatives = [
            build
            for build in known
            if device_of(build.backend) == device
            and toolkit(build.backend) < number
            and (device != "cuda" or toolkit(build.backend)[0] == number[0])
        ]
    if not relatives:
        return None
    older = [build for build in relatives if build.version <= version]
    nearest = max(older or relatives[:1], key=lambda b: (b.version, toolkit(b.backend)))
    if nearest.version == version and backend in (None, nearest.backend):
        return nearest
    return nearest._replace(version=version, backend=backend or nearest.backend, standing="assumed")


@cache
def companion_spec(name: str, torch: Release) -> str:
    """The versions of a companion that work with a release of torch."""
    older = [row for row in rows("companions") if release(row[0]) <= torch]
    return _value(older[-1][1 + COMPANIONS.index(name)]) if older else ""

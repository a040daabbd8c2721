"""What the two stand-in indexes hold. It comes from fixtures/index/, never from the catalog.

The released locks under fixtures/released/ hold these files' hashes, so add files, and change none.
"""

import csv
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from support.tools import ROOT
from support.wheels import StandIn

PYTHONS = "3.9,3.10,3.11,3.12,3.13,3.14"
LINUX = "; sys_platform == 'linux'"
COMPANIONS = ("torchvision", "torchaudio", "torchcodec")


class Build(NamedTuple):
    torch: str
    backend: str
    platform: str
    pythons: str
    requires_python: str

    @property
    def beside(self):
        """The row of releases.tsv. A release from the future goes by the last."""
        releases = {row[0]: row for row in _rows("releases")}
        row = releases.get(self.torch, _rows("releases")[-1])
        return dict(zip(("triton", *COMPANIONS), row[1:], strict=True))

    @property
    def triton(self):
        if self.backend.startswith("cu"):
            return "triton"
        if not self.backend.startswith(("rocm", "xpu")):
            return None
        prefix = "pytorch-" if Version(self.torch) < Version("2.10") else ""
        return f"{prefix}triton-{self.backend.rstrip('.0123456789')}"

    @property
    def rocm_sdk(self):
        number = self.backend.removeprefix("rocm")
        return number if number != self.backend and Version(number) >= Version("7.14") else None


@cache
def _rows(table):
    with open(ROOT / "fixtures" / "index" / f"{table}.tsv", newline="") as file:
        return [row for row in csv.reader(file, delimiter="\t") if not row[0].startswith("#")]


def _module(name, version):
    return {f"{name}/__init__.py": f"__version__ = {version!r}\n"}


def _torch_requires(build):
    requires = ["filelock"]
    if build.triton == "triton":
        requires += [f"nvidia-cublas{LINUX}", f"triton=={build.beside['triton']}{LINUX}"]
    elif build.triton:
        requires.append(f"{build.triton}=={build.beside['triton']}")
    if build.rocm_sdk:
        requires.append(f"rocm[device-all,libraries]=={build.rocm_sdk}.*")
    return tuple(requires)


def _stack(build, local):
    """torch and its companions for one build."""
    inner = f"{build.torch}+{build.backend}".removesuffix("+mps")
    files = {**_module("torch", inner), "torch/version.py": f"__version__ = {inner!r}\n"}
    requires, floor = _torch_requires(build), f">={build.requires_python}"
    for python in build.pythons.split(","):
        abi = f"cp{python.replace('.', '')}"
        tag = f"{abi}-{abi}-{build.platform}"
        yield StandIn("torch", build.torch + local, tag, requires, floor, files)
    for name in COMPANIONS:
        if name == "torchcodec" and build.backend.startswith(("rocm", "xpu")):
            continue
        for entry in build.beside[name].strip("-").split():
            version, _, specifier = entry.partition(":")
            requires = (f"torch{specifier}",) if specifier else ()
            tag, files = f"py3-none-{build.platform}", _module(name, version + local)
            yield StandIn(name, version + local, tag, requires, files=files)


def _triton(name, build):
    version = build.beside["triton"]
    return StandIn(name, version, files=_module("triton", version))


def _index_only(build):
    if build.triton not in (None, "triton"):
        yield _triton(build.triton, build)
    if build.rocm_sdk:
        version = f"{build.rocm_sdk}.0"
        parts = {"libraries": "libraries", "device-gfx1100": "device-all"}
        needs = [f"rocm-sdk-{part}=={version}; extra == '{e}'" for part, e in parts.items()]
        yield StandIn("rocm", version, "sdist", (f"rocm-sdk-core=={version}", *needs))
        yield from (StandIn(f"rocm-sdk-{part}", version) for part in ("core", *parts))


def _unique(dists):
    return list({dist.filename: dist for dist in dists}.values())


@cache
def torch_pages():
    # Stored at the top of the real index, and so listed under every backend.
    strays = [
        StandIn("torch", "2.0.1", f"cp{minor}-{abi}")
        for minor in (310, 311)
        for abi in ("none-macosx_11_0_arm64", f"cp{minor}-manylinux2014_aarch64")
    ]
    strays += [StandIn("torchvision", "0.1.6", requires=("torch",)), StandIn("filelock", "0.0.1")]
    pages = {}
    for build in map(Build._make, _rows("pytorch")):
        page = pages.setdefault(build.backend, list(strays))
        page += [*_stack(build, f"+{build.backend}"), *_index_only(build)]
    return {backend: _unique(page) for backend, page in pages.items()}


@cache
def default_page():
    dists = [StandIn(name, "9.0") for name in ("filelock", "nvidia-cublas", "six", "tqdm")]
    dists += [StandIn("numpy", version) for version in ("1.26.4", "2.3.0")]
    for build in map(Build._make, _rows("default")):
        dists += [*_stack(build, ""), _triton("triton", build)]
    # Placeholders that hold these names on PyPI. Installing one is the bug.
    dists += [StandIn(name, "0.0.1") for name in ("triton-rocm", "triton-xpu", "rocm")]
    dists += [
        StandIn("needs-torch", "1.0", requires=("torch",)),
        StandIn("needs-vision", "1.0", requires=("torch", "torchvision")),
        StandIn("pins-torch", "1.0", requires=("torch==2.12.1",)),
        StandIn("pins-old-torch", "1.0", requires=("torch==2.8.0",)),
    ]
    return _unique(dists)


def future(version, backend):
    """A release that no catalog knows."""
    build = Build(version, backend, "manylinux_2_28_x86_64", PYTHONS, "3.9")
    return list(_stack(build, f"+{backend}"))

"""What the two stand-in indexes hold: the torch stack, and some packages that use it."""

from functools import cache

from hatch_torch import catalog
from hatch_torch.backends import device_of, toolkit
from hatch_torch.versions import dotted, release
from support.wheels import StandIn

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
SINCE = (2, 2, 2)
TAGS = {
    "linux-x86_64": "manylinux_2_28_x86_64",
    "linux-aarch64": "manylinux_2_28_aarch64",
    "windows-x86_64": "win_amd64",
    "windows-aarch64": "win_arm64",
    "macos-aarch64": "macosx_11_0_arm64",
    "macos-x86_64": "macosx_10_9_x86_64",
}
LINUX = "; sys_platform == 'linux'"


def _module(name, version):
    return {f"{name}/__init__.py": f"__version__ = {version!r}\n"}


def _torch_needs(version, backend):
    device, triton = device_of(backend), f"==3.{min(version[1], 16)}.0"
    prefix = "pytorch-" * (version < (2, 10))
    if device == "cuda":
        return (f"nvidia-cublas{LINUX}", f"triton{triton}{LINUX}")
    if device == "rocm" and toolkit(backend) >= (7, 14):
        return (f"triton-rocm{triton}", f"rocm[device-all,libraries]=={dotted(toolkit(backend))}.*")
    return (f"{prefix}triton-{device}{triton}",) if device in ("rocm", "xpu") else ()


def _vision(version):
    """torchvision's versions for a torch, with what each requires."""
    if version <= (2, 14, 0):
        return {f"0.{version[1] + 15}.{version[2]}": f"torch=={dotted(version)}"}
    return {"0.29.1": "torch>=2.14.0"}


def _audio(version):
    if version < (2, 11):
        return {dotted(version): f"torch=={dotted(version)}"}
    return {"2.11.0": None, "2.11.1": "torch>=2.11"}


def stack(build, local, pythons=None):
    """torch and its companions for one build."""
    label, platform = dotted(build.version) + local, TAGS[build.platform]
    inner = f"{dotted(build.version)}+{build.backend}".removesuffix("+mps")
    files = {**_module("torch", inner), "torch/version.py": f"__version__ = {inner!r}\n"}
    needs = ("filelock", *_torch_needs(build.version, build.backend))
    for python in pythons or set(PYTHONS) & set(build.pythons):
        abi = f"cp{python.replace('.', '')}"
        floor = min((python, *build.pythons), key=release)
        yield StandIn("torch", label, f"{abi}-{abi}-{platform}", needs, f">={floor}", files)
    codec = {(2, 9): "0.9.0", (2, 10): "0.10.0"}.get(build.version[:2])
    companions = {
        "torchvision": _vision(build.version),
        "torchaudio": _audio(build.version),
        "torchcodec": {codec or "1.0.0": None} if codec or build.version >= (2, 12) else {},
    }
    for name, versions in companions.items():
        if name == "torchcodec" and device_of(build.backend) in ("rocm", "xpu"):
            continue
        for version, need in versions.items():
            files = _module(name, version + local)
            yield StandIn(
                name, version + local, f"py3-none-{platform}", (need,) * bool(need), files=files
            )


def _triton(name, version):
    return StandIn(name, f"3.{version[1]}.0", files=_module("triton", f"3.{version[1]}.0"))


def _index_only(build):
    for need in _torch_needs(build.version, build.backend):
        if "triton-" in need:
            yield _triton(need.partition("==")[0], build.version)
        elif need.startswith("rocm["):
            version = dotted(toolkit(build.backend)) + ".0"
            parts = {"libraries": "libraries", "device-gfx1100": "device-all"}
            needs = [f"rocm-sdk-{p}=={version}; extra == '{e}'" for p, e in parts.items()]
            yield StandIn("rocm", version, "sdist", (f"rocm-sdk-core=={version}", *needs))
            yield from (StandIn(f"rocm-sdk-{part}", version) for part in ("core", *parts))


def _unique(dists):
    return list({dist.filename: dist for dist in dists}.values())


@cache
def torch_pages():
    """Every build that the catalog knows or infers to be published."""
    # Stored at the top of the real index, and so listed under every backend.
    strays = [
        StandIn("torch", "2.0.1", f"cp{minor}-{abi}")
        for minor in (310, 311)
        for abi in ("none-macosx_11_0_arm64", f"cp{minor}-manylinux2014_aarch64")
    ]
    strays += [StandIn("torchvision", "0.1.6", requires=("torch",)), StandIn("filelock", "0.0.1")]
    unknown = {(row[0], row[1]) for row in catalog.rows("builds") if row[3] == "/?"}
    pages = {}
    for platform in catalog.PLATFORMS[:4]:
        for build in catalog.index_builds(platform):
            absent = build.by_amd or (dotted(build.version), build.backend) in unknown
            if build.version >= SINCE and not absent:
                page = pages.setdefault(build.backend, list(strays))
                page += [*stack(build, f"+{build.backend}"), *_index_only(build)]
    return {backend: _unique(page) for backend, page in pages.items()}


@cache
def default_page():
    dists = [StandIn(name, "9.0") for name in ("filelock", "nvidia-cublas", "six", "tqdm")]
    dists += [StandIn("numpy", version) for version in ("1.26.4", "2.3.0")]
    for platform in catalog.PLATFORMS:
        for build in catalog.pypi_builds(platform, "3.12"):
            if build.version >= SINCE:
                dists += [*stack(build, ""), _triton("triton", build.version)]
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
    build = catalog.Build(release(version), backend, "linux-x86_64", PYTHONS)
    return list(stack(build, f"+{backend}"))

"""A stand-in PyTorch index with the real one's requirements and gaps, for use beside real PyPI.

The requirements are those that public locks and PyPI's metadata show for torch 2.13 to 2.16.
Older releases get the nearest that is known.
"""

from dataclasses import replace
from functools import cache

from packaging.version import Version

from support import world
from support.server import Index

ON_LINUX = "; platform_system == 'Linux'"
ON_X86_LINUX = f"{ON_LINUX} and platform_machine == 'x86_64'"
EVERY_BUILD = (
    "filelock",
    "typing-extensions>=4.10.0",
    "setuptools; python_version >= '3.12'",
    "sympy>=1.13.3",
    "networkx>=2.5.1",
    "jinja2",
    "fsspec>=0.8.5",
)
TOOLKITS = {"cu126": "12.6.3", "cu129": "12.9.1", "cu130": "13.0.3", "cu132": "13.2.2"}
TOOLKIT_EXTRAS = "cudart,cufft,cufile,cupti,cusparse,nvjitlink,nvrtc,nvtx"
CUDNN = {"11": "9.1.0.70", "12": "9.10.2.21", "13": "9.20.0.48"}
# As the real index has them, without a hash.
UNHASHED = ("+xpu", "+rocm6.3", "+cu130-cp313", "+cu130-cp314")


def _cuda_libraries(release, backend):
    major = backend[2:4]
    lines = [f"nvidia-cudnn-cu{major}=={CUDNN[major]}"]
    if release >= Version("2.11") and backend in TOOLKITS:
        lines.append(f"cuda-toolkit[{TOOLKIT_EXTRAS}]=={TOOLKITS[backend]}")
        lines.append("cuda-bindings>=13.0.3,<14" if major == "13" else "cuda-bindings>=12.9.4,<13")
    return [line + ON_LINUX for line in lines]


def _with_real_requirements(dist, backend):
    if dist.name != "torch" or "+" not in dist.version:
        return dist
    release = Version(Version(dist.version).public)
    own = [line for line in dist.requires if line.startswith(("triton", "pytorch-", "rocm"))]
    if release < Version("2.9"):  # PyPI has no triton for Arm before then
        own = [line.replace(world.LINUX, ON_X86_LINUX) for line in own]
    requires = [*EVERY_BUILD, *own]
    if release >= Version("2.13"):
        requires.append("setuptools>=77.0.3")
    if release >= Version("2.16"):
        requires.append("typing-extensions>=4.15.0")
    if backend.startswith("cu"):
        requires += _cuda_libraries(release, backend)
    if backend == "xpu":
        requires += ["intel-cmplr-lib-rt", "tcmlib", "umf"]
    return replace(dist, requires=tuple(requires))


@cache
def _pages():
    return {
        backend: [_with_real_requirements(dist, backend) for dist in page]
        for backend, page in world.torch_pages().items()
    }


def lifelike_index():
    """Return the index, to be closed."""
    index = Index(_pages())
    index.upload_time = "2026-01-01T00:00:00Z"
    for dist in (dist for page in index.pages.values() for dist in page):
        is_on_amds_host = dist.name.startswith("rocm")
        if is_on_amds_host:
            index.upload_times[dist.filename] = None
        if is_on_amds_host or any(part in dist.filename for part in UNHASHED):
            index.without_hash.add(dist.filename)
        if is_on_amds_host or "+rocm7.2" in dist.filename:
            index.without_sidecar.add(dist.filename)
    return index

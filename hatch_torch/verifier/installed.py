"""The torch in this environment, read from its files without importing it."""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from typing import NamedTuple

from hatch_torch.backends import PATTERN, device_of, from_local
from hatch_torch.files import read_text
from hatch_torch.versions import Release, release
from hatch_torch.wheels import normalized

TRITONS = re.compile(r"(pytorch-)?triton(-rocm|-xpu|-windows)?")


class Package(NamedTuple):
    version: str
    info: str  # the dist-info folder

    @property
    def installer(self) -> str:
        path = os.path.join(self.info, "INSTALLER")
        return read_text(path).strip() if os.path.isfile(path) else ""


class Torch(NamedTuple):
    version: str  # as torch.__version__ has it
    backend: str
    folder: str
    vendor: bool  # not one of PyTorch's own wheels

    @property
    def number(self) -> Release:
        return release(self.version)

    @property
    def public(self) -> str:
        return self.version.partition("+")[0]

    @property
    def device(self) -> str:
        return device_of(self.backend)


def packages() -> dict[str, Package]:
    found: dict[str, Package] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").partition("-")
                found.setdefault(normalized(name), Package(version, os.path.join(folder, entry)))
    return found


def parse_version_file(text: str) -> dict[str, str]:
    """Lines such as `cuda: Optional[str] = '12.6'`."""
    return dict(re.findall(r"""(?m)^(\w+)(?::[^=\n]+)? *= *['"]([^'"\n]+)['"]""", text))


def backend_in(values: dict[str, str]) -> str | None:
    local = from_local(values.get("__version__", "").partition("+")[2])
    if re.fullmatch(PATTERN, local):
        return local
    for key, prefix, dot in (("cuda", "cu", ""), ("rocm", "rocm", "."), ("hip", "rocm", ".")):
        if number := release(values.get(key, "")):
            return f"{prefix}{number[0]}{dot}{(*number, 0)[1]}"
    return "xpu" if values.get("xpu") else None


def importable(name: str) -> str | None:
    """The file that `import name` would run."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec and spec.has_location else None


def find_torch(known: dict[str, Package], platform: str) -> Torch | None:
    package = known.get("torch")
    folders = [os.path.join(os.path.dirname(package.info), "torch")] if package else []
    if origin := importable("torch"):
        folders.insert(0, os.path.dirname(origin))
    values = {"__version__": package.version} if package else {}
    for folder in folders:
        path = os.path.join(folder, "version.py")
        if os.path.isfile(path) and os.path.basename(folder) == "torch":
            values.update(parse_version_file(read_text(path)))
            break
    version = values.get("__version__", "")
    if not release(version):
        return None
    ours = re.fullmatch(rf"[\d.]+(\+({PATTERN}))?", version)
    vendor = not ours or not package or package.installer in ("conda", "debian", "rpm")
    backend = backend_in(values) or ("mps" if platform == "macos-aarch64" else "cpu")
    return Torch(version, backend, folder, vendor)

"""Small stand-in distributions, built in memory and byte-stable."""

import base64
import gzip
import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path


@dataclass
class StandIn:
    name: str
    version: str
    tag: str = "py3-none-any"  # "sdist" gives a source archive
    requires: tuple = ()
    python: str = ""
    files: dict = field(default_factory=dict)

    @property
    def stem(self):
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def filename(self):
        return f"{self.stem}.tar.gz" if self.tag == "sdist" else f"{self.stem}-{self.tag}.whl"

    @cached_property
    def metadata(self):
        lines = ["Metadata-Version: 2.2", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Requires-Python: {self.python}"] * bool(self.python)
        extras = {r.split("extra == ")[1].strip("'") for r in self.requires if "extra == " in r}
        lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        return ("\n".join(lines) + "\n").encode()

    @cached_property
    def content(self):
        return self._sdist() if self.tag == "sdist" else self._wheel(self.tag)

    def _wheel(self, tag):
        info = f"{self.stem}.dist-info"
        files = {n: d if isinstance(d, bytes) else d.encode() for n, d in self.files.items()}
        files[f"{info}/METADATA"] = self.metadata
        files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
        record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
        files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return out.getvalue()

    def _sdist(self):
        wheel = f"{self.stem}-py3-none-any.whl"
        files = {
            "PKG-INFO": self.metadata,
            wheel: self._wheel("py3-none-any"),
            "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\n'
            b'backend-path = ["."]\n',
            "backend.py": "import shutil\ndef build_wheel(out, *a, **k):\n"
            f"    shutil.copy({wheel!r}, out)\n    return {wheel!r}\n".encode(),
        }
        out = io.BytesIO()
        packed = gzip.GzipFile(fileobj=out, mode="wb", compresslevel=0, mtime=0)
        with packed, tarfile.open(fileobj=packed, mode="w") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(f"{self.stem}/{name}")
                member.size, member.mtime = len(data), 1_700_000_000
                archive.addfile(member, io.BytesIO(data))
        return out.getvalue()


@dataclass
class RealWheel:
    path: Path
    python = ""

    @property
    def filename(self):
        return self.path.name

    @property
    def name(self):
        return self.filename.split("-")[0].replace("_", "-").lower()

    @cached_property
    def content(self):
        return self.path.read_bytes()

    @cached_property
    def metadata(self):
        with zipfile.ZipFile(self.path) as archive:
            names = [n for n in archive.namelist() if n.endswith(".dist-info/METADATA")]
            return archive.read(min(names, key=len))


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()

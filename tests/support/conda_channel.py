"""A loopback stand-in for conda-forge, with small packages in place of its builds of torch."""

import hashlib
import io
import json
import tarfile
from urllib.parse import urlsplit

from support.sandbox import PYTHON
from support.server import Server, send

_CARDS = {"12.9": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_120", "13.0": "sm_75 sm_80 sm_120"}


def _python_package(name, version, cuda=None):
    site = f"lib/python{PYTHON}/site-packages"
    info = f"{site}/{name}-{version}.dist-info"
    return {
        f"{site}/{name}/__init__.py": f"from . import _C\n__version__ = {version!r}\n",
        f"{site}/{name}/_C.py": f"def _cuda_getArchFlags(): return {_CARDS.get(cuda)!r}\n",
        f"{site}/{name}/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/INSTALLER": "conda",
        f"{info}/RECORD": "",
    }


def _packages():
    """Yield the name, version, build, requirements and files of each package."""
    yield "pytorch", "2.12.1", "cpu_mkl_100", [], _python_package("torch", "2.12.1")
    for number, cuda in enumerate(_CARDS, start=2):
        build, needs = f"cuda{cuda.replace('.', '')}_mkl_{number}00", [f"cuda-version {cuda}.*"]
        yield "cuda-version", cuda, "h0_0", [], {f"share/cuda-{cuda}": ""}
        yield "pytorch", "2.12.1", build, needs, _python_package("torch", "2.12.1", cuda=cuda)
    vision = _python_package("torchvision", "0.27.1")
    yield "torchvision", "0.27.1", "h0_0", ["pytorch 2.12.*"], vision


def _archive(record, files):
    members = {**files, "info/index.json": json.dumps(record), "info/files": "\n".join(files)}
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:bz2") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


def serve():
    """Start the server. Its URL is for conda's `channel_alias`."""
    records, pages = {}, {"noarch/repodata.json": b'{"packages": {}}'}
    for name, version, build, needs, files in _packages():
        number = int(build.rpartition("_")[2])
        record = {"name": name, "version": version, "build": build, "build_number": number}
        record |= {"depends": needs, "subdir": "linux-64"}
        filename, content = f"{name}-{version}-{build}.tar.bz2", _archive(record, files)
        digest = hashlib.sha256(content).hexdigest()
        records[filename] = {**record, "size": len(content), "sha256": digest}
        pages[f"linux-64/{filename}"] = content
    pages["linux-64/repodata.json"] = json.dumps({"packages": records}).encode()

    def respond(handler):
        page = pages.get(urlsplit(handler.path).path.removeprefix("/conda-forge/"))
        send(handler, 200 if page else 404, page or b"")

    return Server(respond)

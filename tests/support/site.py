"""Environments laid out by hand, with no installer."""

import io
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

from hatch_torch.environment.environment import Environment
from support.wheels import StandIn


def link(folders, target):
    """Hard links where they can be, so replace a file there, and never edit one in place."""
    for folder in folders:
        same_disk = folder.stat().st_dev == target.stat().st_dev
        subprocess.run(["cp", "-al" if same_disk else "-a", f"{folder}/.", target], check=True)


class Site:
    """A bare virtual environment, into which stand-in wheels are unpacked."""

    def __init__(self, prefix):
        self.prefix = Path(prefix).absolute()
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin" / "python"
        self.folder = self.prefix / f"lib/python3.{sys.version_info.minor}/site-packages"

    def put(self, name, version, files=None, requires=(), *, into=None):
        """With no files, it has one empty module of its name."""
        module = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
        dist = StandIn(name, version, requires=requires, files=module if files is None else files)
        zipfile.ZipFile(io.BytesIO(dist.content)).extractall(into or self.folder)
        return (into or self.folder) / f"{dist.stem}.dist-info"

    def link(self, *folders):
        link(folders, self.folder)
        return self

    def replace(self, name, text):
        (self.folder / name).unlink()
        (self.folder / name).write_text(text)

    def append(self, name, text):
        self.replace(name, (self.folder / name).read_text() + text)

    @property
    def environment(self):
        return Environment.of(str(self.python))

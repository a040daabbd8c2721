"""Find who owns a file or a module: Python, a package, or a folder on PYTHONPATH."""

from __future__ import annotations

import os
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from hatch_torch.environment import ownership
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.package import OwnedFile, Package


class Owner(NamedTuple):
    """A file on sys.path, with the module and the package that it belongs to."""

    file: Path
    folder: Path  # the entry of sys.path that holds the file
    module: str  # the top-level one
    package: Package | None  # None if no installer put it there
    is_python: bool  # it is part of the standard library

    @property
    def name(self) -> str:
        """Return the package's name, or the module's if no package owns the file."""
        return self.package.name if self.package else self.module

    def _as_recorded(self) -> OwnedFile | None:
        entry = self.file.relative_to(self.folder).as_posix()
        for path in (self.package.distribution.files if self.package else None) or ():
            if path.as_posix() == entry:
                return OwnedFile(entry, str(self.file), "", path.size)
        return None

    @property
    def _has_a_record(self) -> bool:
        """Return whether the package's list of installed files can be trusted.

        conda and Linux distributions change files after that list is written.
        """
        package = self.package
        return bool(package and package.installer in ("uv", "pip", "") and package.key_files)

    def is_left_over(self) -> bool:
        """Return whether the file lies among a package's, though that did not install it."""
        return self._has_a_record and self.file.exists() and not self._as_recorded()

    def has_changed(self) -> bool:
        """Return whether the file differs from the one that its package installed."""
        recorded = self._as_recorded() if self._has_a_record else None
        return bool(recorded and ownership.has_changed(recorded))

    def __str__(self) -> str:
        if self.is_python:
            return f"Python's {self.module}"
        return str(self.package or self.folder / self.module)


def pythonpath() -> list[Path]:
    """Return the folders on PYTHONPATH, as absolute paths."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [Path(os.path.abspath(entry)) for entry in entries if entry]


def is_from_pythonpath(folder: Path, environment: Environment) -> bool:
    """Return whether only PYTHONPATH brings a folder in, so that no install can change it."""
    is_inside = folder.resolve().is_relative_to(Path(environment.prefix).resolve())
    return Path(os.path.abspath(folder)) in pythonpath() and not is_inside


def find_file_owner(path: str, environment: Environment) -> Owner | None:
    """Return the owner of a file, or None if it lies outside the environment's sys.path."""
    file = Path(os.path.abspath(path))
    folders = [Path(os.path.abspath(entry)) for entry in environment.paths if entry]
    holding = [folder for folder in folders if folder in file.parents]
    if not holding:
        return None
    folder = max(holding, key=lambda folder: len(folder.parts))
    module = file.relative_to(folder).parts[0].partition(".")[0]
    is_python = (folder / "os.py").is_file() or folder.name in ("lib-dynload", "DLLs")
    here = [package for package in environment.installed if package.site == folder]
    # A distribution's own packages may have no list of files, and go by their names.
    providers = [p for p in here if p.provides(module) or p.name == canonicalize_name(module)]
    # Several packages share a folder such as nvidia/.
    exact = [p for p in providers if any(Path(owned.path) == file for owned in p.key_files)]
    return Owner(file, folder, module, next(iter(exact or providers), None), is_python)


def find_module_owner(module: str, environment: Environment) -> Owner | None:
    """Return the owner of the copy that an import would find first."""
    top = module.partition(".")[0]
    for folder in filter(None, environment.paths):
        for pattern in ("/__init__.py", ".py", ".*so", ".*pyd"):
            if found := glob(escape(os.path.join(folder, top)) + pattern):
                return find_file_owner(found[0], environment)
    return None

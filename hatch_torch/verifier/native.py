"""The installed packages that are built on torch or on a GPU's runtime, by their binaries."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from hatch_torch.catalog.stack import TRITONS
from hatch_torch.environment import library_names as names
from hatch_torch.environment.environment import Environment
from hatch_torch.environment.fatbin import Code, each_code
from hatch_torch.environment.headers import Links, read_links
from hatch_torch.environment.ownership import RUNTIMES
from hatch_torch.environment.package import OwnedFile, Package

_VARIANT_TAG = re.compile(r"(?<![a-z])(cu|cuda|rocm|torch|pt|sm)_?\d+")


class Library(NamedTuple):
    file: OwnedFile
    links: Links

    @property
    def needs(self) -> list[str]:
        """Of torch and of the GPUs' runtimes. Other people's libraries are not ours to judge."""
        return list(filter(names.is_of_the_stack, self.links.needed))

    @property
    def uses_torch(self) -> bool:
        by_symbol = any(map(names.is_torchs_symbol, self.links.symbols))
        return by_symbol or any(map(names.is_torchs, self.links.needed))

    @property
    def devices(self) -> list[str]:
        return sorted(set(filter(None, map(names.device_of_library, self.needs))))

    @property
    def role(self) -> str:
        """Shared by the builds of one library for several torches or GPUs, of which one will do."""
        return _VARIANT_TAG.sub("", self.file.entry)

    @property
    def folders(self) -> list[str]:
        here = os.path.dirname(self.file.path)
        return [re.sub(r"\$\{?ORIGIN\}?", lambda _: here, folder) for folder in self.links.folders]


class NativePackage(NamedTuple):
    package: Package
    libraries: tuple[Library, ...]

    @property
    def on_torch(self) -> list[Library]:
        return [library for library in self.libraries if library.uses_torch]

    def module_of(self, library: Library) -> str | None:
        """What a program imports to get at a library."""
        site, (*folders, filename) = self.package.site, library.file.entry.split("/")
        for depth in range(1, len(folders) + 1):
            if site.joinpath(*folders[:depth], "__init__.py").is_file():
                return ".".join(folders[:depth])
        if not folders:
            return filename.partition(".")[0]
        tops = (file.entry for file in self.package.key_files if not file.is_library)
        return next((entry.partition("/")[0] for entry in tops), None)


def find_native_packages(environment: Environment) -> list[NativePackage]:
    found = []
    for name, package in sorted(environment.packages.items()):
        if name == "torch" or RUNTIMES.fullmatch(name) or TRITONS.fullmatch(name):
            continue
        if libraries := _libraries_of(package):
            found.append(NativePackage(package, libraries))
    return found


def _libraries_of(package: Package) -> tuple[Library, ...]:
    requires_torch = bool(package.libraries and package.requirements_on("torch"))
    libraries = []
    for file in package.libraries:
        if names.is_of_the_stack(file.name):  # its own copy of a runtime, or of LibTorch
            continue
        library = _read(file, with_symbols=False)
        if library and requires_torch and not library.needs:  # it may count on a loaded torch
            library = _read(file, with_symbols=True)
        if library and (library.needs or library.uses_torch):
            libraries.append(library)
    return tuple(libraries)


def _read(file: OwnedFile, *, with_symbols: bool) -> Library | None:
    try:
        with open(file.path, "rb") as stream:
            return Library(file, read_links(stream, with_symbols=with_symbols))
    except (OSError, ValueError):
        return None


def code_if_none_runs(libraries: list[Library], capability: int) -> list[Code]:
    """The GPU code that they have instead. Empty if any of it runs on the card."""
    found = set()
    for library in libraries:
        try:
            with open(library.file.path, "rb") as stream:
                for code in each_code(stream):
                    if code.runs_on(capability):
                        return []
                    found.add(code)
        except (OSError, ValueError):
            return []
    return sorted(found, key=lambda code: (code.arch, code))

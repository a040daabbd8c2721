"""The packages that must move with a chosen torch."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from packaging.requirements import Requirement

from hatch_torch import catalog
from hatch_torch.backends import device_of, toolkit
from hatch_torch.confirm import Chooser
from hatch_torch.errors import IndexFailure
from hatch_torch.machine import Machine
from hatch_torch.markers import environment
from hatch_torch.results import Choice
from hatch_torch.versions import Release, both, release
from hatch_torch.wheels import File, newest_first, normalized

# PyPI has only placeholders or strangers' packages under these names.
INDEX_ONLY = re.compile(
    r"(pytorch-)?triton-(rocm|xpu)|pytorch-triton|rocm(-sdk-.+|-bootstrap)?|amd-torch.+"
)
# It declares no torch requirement, so resolvers pair it with any torch, and it fails at import.
LOOSE_TORCHAUDIO = "2.11.0"


def vendor_triton(backend: str, torch: Release) -> str | None:
    device = device_of(backend)
    if device not in ("rocm", "xpu"):
        return None
    return f"triton-{device}" if torch >= (2, 10) else f"pytorch-triton-{device}"


def known_index_only(backend: str, torch: Release) -> list[str]:
    """What the catalog expects torch to need from the index, for when no wheel can be read."""
    names = list(filter(None, [vendor_triton(backend, torch)]))
    if device_of(backend) == "rocm" and toolkit(backend) >= catalog.FIRST_ROCM_SDK:
        names += ["rocm", "rocm-sdk-core", "rocm-sdk-libraries"]
        names += [f"rocm-sdk-device-{target}" for target in catalog.ROCM_SDK_TARGETS]
    return names


def guard(name: str, torch: Release) -> str:
    """The least that keeps a resolver from pairing a companion with the wrong torch."""
    if name == "torchvision":  # it pins torch itself, except for ancient strays
        return ">=0.15" if torch >= (2,) else ""
    if name == "torchaudio":
        return f"!={LOOSE_TORCHAUDIO}"
    return catalog.companion_spec(name, torch)


@cache
def _requirements(file: File) -> list[Requirement]:
    from hatch_torch.wheel_metadata import requirements

    return requirements(file)


class Stack:
    """The files on the index that go with one choice."""

    def __init__(self, chooser: Chooser, machine: Machine, choice: Choice) -> None:
        self.chooser, self.machine, self.choice = chooser, machine, choice
        self.version = release(choice.torch)

    def fitting(self, name: str, spec: str = "", backend: str | None = None) -> list[File]:
        files = self.chooser.files(backend or self.choice.backend, name, self.machine)
        return newest_first(files, self.machine, spec)

    @property
    def torch(self) -> File:
        return self.fitting("torch", f"=={self.choice.torch}")[0]

    def companions(self, name: str, spec: str = "") -> tuple[str, list[File]]:
        """The backend that has a companion for this torch, and its files there, best first."""
        spec = both(spec, catalog.companion_spec(name, self.version))
        files = self.fitting(name, spec)
        if not files and name == "torchcodec":  # its CPU build works beside any torch
            return "cpu", self.fitting(name, spec, "cpu")
        return self.choice.backend, files

    def companion(self, name: str, spec: str = "") -> File | None:
        """Past the catalog's newest release, only a wheel's metadata says what it goes with."""
        for file in self.companions(name, spec)[1]:
            pins = [r.specifier for r in _requirements(file) if r.name.lower() == "torch"]
            if all(pin.contains(self.choice.label) for pin in pins):
                return file
        return None

    def index_only(self, roots: Iterable[File]) -> dict[str, File]:
        """Follow the wheels' own metadata to every package that PyPI cannot supply."""
        found: dict[str, File] = {}
        if device_of(self.choice.backend) not in ("rocm", "xpu"):
            return found
        queue = [(file, frozenset(self.choice.extras)) for file in roots]
        seen = set(queue)
        while queue:
            wanted = [need for item in queue for need in self._index_only_needs(*item)]
            names = [normalized(need.name) for need in wanted]
            self.chooser.prefetch([self.choice.backend], names, self.machine.os)
            queue = []
            for name, need in zip(names, wanted, strict=True):
                files = self.fitting(name, str(need.specifier))
                if not files:
                    raise IndexFailure(
                        f"torch {self.choice.label} needs {need}, which {self.choice.index_url} "
                        "does not list. Use a mirror that has it, or require an older torch."
                    )
                if found.get(name) not in files:
                    found[name] = files[0]
                item = (found[name], frozenset(need.extras))
                if item not in seen:
                    seen.add(item)
                    queue.append(item)
        return found

    def _index_only_needs(self, file: File, extras: frozenset[str]) -> list[Requirement]:
        needs = _requirements(file)
        if file.name == "rocm" and not needs:  # an sdist may keep its requirements for build time
            names = known_index_only(self.choice.backend, self.version)
            names = [name for name in names if name.startswith("rocm-")]
            self.chooser.prefetch([self.choice.backend], names, self.machine.os)
            same = f"=={file.version}"
            return [Requirement(name + same) for name in names if self.fitting(name, same)]
        values = environment(self.machine.platform, self.machine.python)
        amd_triton = self.machine.os == "windows" and device_of(self.choice.backend) == "rocm"
        return [
            need
            for need in needs
            if (
                INDEX_ONLY.fullmatch(normalized(need.name))
                or (amd_triton and need.name == "triton")
            )
            and (
                not need.marker
                or any(need.marker.evaluate({**values, "extra": e}) for e in ("", *extras))
            )
        ]

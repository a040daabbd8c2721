"""What the installer was asked for. It tells a hook nothing, but Linux shows its command line."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from packaging.utils import canonicalize_name

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.index.folders import folder_files, local_path
from hatch_torch.index.wheels import File
from hatch_torch.model.needs import Need
from hatch_torch.project.needs import parse_needs
from hatch_torch.project.requirements_file import read_requirements

_REQUIREMENT_FLAGS = ("-r", "--requirement", "--requirements")
_CONSTRAINT_FLAGS = ("-c", "--constraint", "--constraints")
_RUN_FLAGS_WITH_VALUES = ("--extra", "--group", "--package", "--project", "--python", "-p", "-P")


@dataclass(frozen=True)
class Invocation:
    words: Sequence[str] = ()  # with each flag apart from its value
    folder: Path = Path()  # where the user stood

    @classmethod
    def of_parent(cls) -> Invocation:
        if sys.platform != "linux":
            return cls()
        process = Path(f"/proc/{os.getppid()}")
        try:
            words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            return cls.parse(words, (process / "cwd").resolve(strict=True))
        except OSError:
            return cls()

    @classmethod
    def parse(cls, command: Sequence[str], folder: Path) -> Invocation:
        words: list[str] = []
        for word in command:
            previous = words[-1] if words else ""
            is_plain = not word.startswith("-") and previous not in _RUN_FLAGS_WITH_VALUES
            if words[1:2] == ["run"] and is_plain:
                break  # from here on, they may be the user's program's
            if word.startswith("--"):
                words += word.split("=", 1)
            elif re.match(r"-[rcf].", word):
                words += [word[:2], word[2:]]
            else:
                words.append(word)
        return cls(words, folder)

    @property
    def offline(self) -> bool:
        return "--offline" in self.words or "--no-index" in self.words

    def values(self, *flags: str) -> list[str]:
        """What was given after any of these flags."""
        return [value for flag, value in pairwise(self.words) if flag in flags]

    def _path(self, place: str) -> Path:
        return self.folder / (local_path(place) or place)

    def _paths(self, flags: Collection[str], more: Iterable[str] = ()) -> list[Path]:
        return [self._path(place) for place in (*self.values(*flags), *more) if place]

    def wheelhouse(self) -> list[File]:
        """The files in the local --find-links folders, if a backend's torch is among them."""
        by_pip = os.environ.get("PIP_FIND_LINKS", "").split()
        by_uv = os.environ.get("UV_FIND_LINKS", "").split(",")
        folders = self._paths(("-f", "--find-links"), [*by_pip, *by_uv])
        files = [file for folder in folders for file in folder_files(folder)]
        return files if any(file.name == "torch" and file.backend for file in files) else []

    def extras(self, root: Path) -> set[str] | None:
        """The extras asked of the project in `root`. None unless the command line plainly says."""
        if {*_REQUIREMENT_FLAGS, "--extra", "--all-extras"} & set(self.words):
            return None
        extras: set[str] | None = None
        for word in self.words:
            place, _, listed = word.partition("[")
            if place and os.path.realpath(self._path(place)) == os.path.realpath(root):
                named = map(canonicalize_name, re.findall(r"[\w.-]+", listed))
                extras = {*(extras or ()), *named}
        return extras

    def needs(self) -> list[Need]:
        """The user's own requirements and constraints on the stack, which a pin must not break."""
        variable = "PIP_CONSTRAINT" if "PIP_BUILD_TRACKER" in os.environ else "UV_CONSTRAINT"
        constraint_files = self._paths(_CONSTRAINT_FLAGS, os.environ.get(variable, "").split())
        requirement_files = self._paths(_REQUIREMENT_FLAGS)
        # After a flag, a bare name may be its value, as in `--no-binary torch`.
        required = [
            word
            for before, word in pairwise(self.words)
            if not (before.startswith("-") and word.isalpha())
        ]
        constraints = []
        # Reading a pipe would take it from the installer, which reports a bad file by itself.
        for path in filter(os.path.isfile, [*requirement_files, *constraint_files]):
            with contextlib.suppress(HatchTorchError):
                file = read_requirements(path, as_constraints=path not in requirement_files)
                required += file.requirements
                constraints += file.constraints
        if "install" not in self.words:
            required = []
        return _valid_needs(required, installs=True) + _valid_needs(constraints, installs=False)


def _valid_needs(lines: Iterable[str], *, installs: bool) -> list[Need]:
    needs = []
    for line in lines:
        with contextlib.suppress(HatchTorchError):  # such as a folder named torch
            needs += parse_needs([line], installs=installs)
    return needs

"""One Python environment: its interpreter, its paths and what is installed there."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import read_text
from hatch_torch.catalog.stack import STACK
from hatch_torch.environment import describe
from hatch_torch.model import record

_SECONDS = 60


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    distribution: metadata.Distribution

    @property
    def installer(self) -> str:
        return (self.distribution.read_text("INSTALLER") or "").strip()

    @property
    def is_from_a_wheel(self) -> bool:
        """Rather than from setup.py, which leaves a PKG-INFO."""
        return self.distribution.read_text("METADATA") is not None

    @property
    def site(self) -> Path:
        """The folder that it is installed into."""
        return Path(str(self.distribution.locate_file("")))

    @property
    def requirements(self) -> list[Requirement]:
        found = []
        for line in self.distribution.requires or ():
            try:
                found.append(Requirement(line))
            except InvalidRequirement:  # old packages have some, and they are not ours to judge
                continue
        return found


@dataclass(frozen=True)
class Environment:
    interpreter: str
    prefix: str
    paths: list[str]
    python: str  # as a Machine has it
    origins: dict[str, str]  # for each importable member of the stack, the file that would run
    marker_values: dict[str, str]

    @classmethod
    def current(cls) -> Environment:
        return cls(**describe.describe(list(STACK)))

    @classmethod
    def of(cls, interpreter: str) -> Environment:
        result = processes.capture([interpreter, describe.__file__, *STACK], seconds=_SECONDS)
        try:
            # A .pth file or sitecustomize may have printed something first.
            return cls(**json.loads(result.stdout.splitlines()[-1]))
        except (ValueError, TypeError, IndexError):
            detail = result.stderr.strip().rpartition("\n")[2] or "it gave no answer"
            raise HatchTorchError(
                f"{interpreter} is not a working Python ({detail}). Check the path."
            ) from None

    @cached_property
    def packages(self) -> dict[str, Package]:
        """By normalized name. Of two with one name, the first on the path counts."""
        found: dict[str, Package] = {}
        for distribution in metadata.distributions(path=self.paths):
            try:
                fields = distribution.metadata
                name, version = canonicalize_name(fields["Name"]), fields["Version"]
            except (OSError, ValueError, TypeError, KeyError, AttributeError):
                continue  # the remains of an interrupted install
            found.setdefault(name, Package(name, version or "", distribution))
        return found

    @property
    def record_path(self) -> Path | None:
        """The newest of the records that installs have left here."""
        pattern = f"*.dist-info/extra_metadata/{record.FILENAME}"
        paths = [path for folder in self.paths for path in Path(folder).glob(pattern)]
        return max(paths, key=lambda path: path.stat().st_ctime, default=None)

    def applies(self, requirement: Requirement) -> bool:
        """Whether a requirement holds here, when no extra is asked for."""
        marker = requirement.marker
        return not marker or marker.evaluate({**self.marker_values, "extra": ""})

    @property
    def installer(self) -> str:
        """'uv' or 'pip': whichever made this environment, or put torch into it."""
        torch = self.packages.get("torch")
        config = Path(self.prefix, "pyvenv.cfg")
        made_by_uv = config.is_file() and "\nuv = " in read_text(config)
        if made_by_uv or "pip" not in self.packages or (torch and torch.installer == "uv"):
            return "uv"
        return "pip"

    @property
    def belongs_to_a_tool(self) -> bool:
        receipts = ("uv-receipt.toml", "pipx_metadata.json")
        return any(Path(self.prefix, name).exists() for name in receipts)

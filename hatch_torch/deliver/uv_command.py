"""What the uv command that is running means for a resolution."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hatch_torch.base.variables import is_set
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.model.needs import name_of

# Private, from `hatch-torch sync` to the hook: its arguments, as JSON.
SYNC_ARGUMENTS = "_HATCH_TORCH_SYNC_ARGUMENTS"
# Private too: carry the locked version to a new backend.
KEEP_VERSION = "_HATCH_TORCH_KEEP_VERSION"

# These change what uv resolves, and `uv lock` takes them all.
_SWITCHES = ("--no-sources", "--no-build", "--no-config", "--native-tls", "--system-certs")
_WITH_VALUE = (
    *("--index", "--default-index", "--index-url", "-i", "--extra-index-url", "--index-strategy"),
    *("--exclude-newer", "--exclude-newer-package", "--prerelease", "--resolution"),
    *("--keyring-provider", "--allow-insecure-host"),
)
_WITH_PATH = ("--find-links", "-f", "--cache-dir", "--config-file")


@dataclass(frozen=True)
class UvCommand:
    invocation: Invocation
    is_our_sync: bool = False

    @classmethod
    def running(cls, parent: Invocation) -> UvCommand:
        if SYNC_ARGUMENTS in os.environ:
            folder, *words = json.loads(os.environ[SYNC_ARGUMENTS])
            return cls(Invocation.parse(["uv", "sync", *words], Path(folder)), is_our_sync=True)
        return cls(parent)

    @property
    def upgrades_all(self) -> bool:
        return bool({"--upgrade", "-U"} & set(self.invocation.words))

    @property
    def upgraded(self) -> list[str]:
        """The values of --upgrade-package."""
        joined = [w[2:] for w in self.invocation.words if w.startswith("-P") and w != "-P"]
        return [*self.invocation.values("--upgrade-package", "-P"), *joined]

    @property
    def upgrades(self) -> bool:
        return self.upgrades_all or bool(self.upgraded)

    @property
    def upgrades_torch(self) -> bool:
        return self.upgrades_all or "torch" in map(name_of, self.upgraded)

    @property
    def asserts_the_lock(self) -> bool:
        """Whether uv will fail rather than change uv.lock."""
        words = set(self.invocation.words)
        if {"pip", "--frozen"} & words:
            return False
        return "--locked" in words or {"lock", "--check"} <= words or is_set("UV_LOCKED")

    @property
    def is_add(self) -> bool:
        return "add" in self.invocation.words

    @property
    def lock_options(self) -> list[str]:
        """For a `uv lock` that resolves as this command does."""
        invocation = self.invocation
        options = [word for word in invocation.words if word in _SWITCHES]
        for flag in (*_WITH_VALUE, *_WITH_PATH):
            for value in invocation.values(flag):
                is_path = flag in _WITH_PATH and "://" not in value
                options += [flag, str(invocation.folder / value) if is_path else value]
        options += [f"--upgrade-package={value}" for value in self.upgraded]
        return [*options, "--upgrade"] if self.upgrades_all else options

    def asks_for(self, extras: set[str], root: Path) -> bool:
        if "--all-extras" in self.invocation.words:
            return bool(extras)
        asked = [name for value in self.invocation.values("--extra") for name in value.split(",")]
        asked += self.invocation.extras(root) or ()
        return bool(set(map(canonicalize_name, asked)) & set(map(canonicalize_name, extras)))

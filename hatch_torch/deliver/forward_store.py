"""The folders that hold forwarded packages' real files, and filling them from the lock."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from hatch_torch.base import files, processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.log import redacted
from hatch_torch.base.python import running_python
from hatch_torch.deliver.invocation import Invocation
from hatch_torch.environment.package import FORWARDED
from hatch_torch.index.folders import local_path
from hatch_torch.model import record
from hatch_torch.project import folder, forwarders
from hatch_torch.project.forks import Entry
from hatch_torch.project.lock import Lock
from hatch_torch.uv.runner import uv_on_hand

ENVIRONMENT_VARIABLE = "UV_PROJECT_ENVIRONMENT"
WATCHED = "watch/environment"  # under .torch: a link to a file that lasts as long as the stores
_SITES = ("lib/*/site-packages", "Lib/site-packages")

# The outer command's options that bear on fetching and installing files.
_SWITCHES = (
    *("--offline", "--no-cache", "-n", "--no-config", "--native-tls", "--system-certs"),
    *("--compile-bytecode", "--reinstall", "--refresh", "--no-build"),
)
_WITH_VALUE = (
    *("--link-mode", "--python-platform", "--keyring-provider", "--allow-insecure-host"),
    *("--index", "--default-index", "--index-url", "-i", "--extra-index-url"),
    *("--reinstall-package", "--refresh-package"),
)
_WITH_PATH = ("--cache-dir", "--config-file")
# These are about resolving, which uv refuses beside a lock.
_NOT_INHERITED = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_PROJECT", "UV_WORKING_DIR")


def environment_of(root: Path) -> Path:
    return root / (os.environ.get(ENVIRONMENT_VARIABLE) or ".venv")


def site_in(prefix: Path) -> Path | None:
    return next((site for pattern in _SITES for site in prefix.glob(pattern)), None)


def installed_stores(environment: Path) -> dict[str, Path]:
    """Where each forwarding package that is installed has its files, by name."""
    stores = {}
    for pattern in _SITES:
        for mark in environment.glob(f"{pattern}/*.dist-info/{FORWARDED}"):
            name = mark.parents[1].name.partition("-")[0].replace("_", "-")
            stores[name] = environment / files.read_text(mark).strip()
    return stores


def installed_record(environment: Path) -> record.Record | None:
    site = site_in(environment)
    for path in site.glob(f"torch-*.dist-info/extra_metadata/{record.FILENAME}") if site else ():
        with contextlib.suppress(ValueError):
            return record.loads(files.read_bytes(path))
    return None


def place_for_stores(root: Path) -> Path:
    """Inside the environment wherever uv would notice that it is gone, and rebuild."""
    environment = environment_of(root)
    inside, settings = environment / forwarders.FOLDER, environment / "pyvenv.cfg"
    if environment == root / ".venv" and settings.is_file():
        return inside
    if environment.is_dir() and _watch(root, settings):
        return inside
    # `--active` and `--isolated` name no folder, and Windows may forbid a link.
    if not os.path.lexists(folder.path(root, WATCHED)) or os.path.islink(
        folder.path(root, WATCHED)
    ):
        folder.keep_out_of_git(root)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(folder.path(root, WATCHED))
        folder.store(root, WATCHED, "")
        forwarders.ask_again(root)
    return Path(folder.path(root, "watch/stores"))


def _watch(root: Path, target: Path) -> bool:
    link = Path(folder.path(root, WATCHED))
    if link.is_symlink() and link.readlink() == target:
        return True
    if not os.access(root, os.W_OK):  # as in a container's bind mount, where /etc/hosts will do
        return True
    try:
        folder.keep_out_of_git(root)
        link.parent.mkdir(exist_ok=True)
        new = link.with_name(os.urandom(6).hex())
        new.symlink_to(target)
        new.replace(link)
    except OSError:
        return False
    # uv has noted its keys without the link, and must not trust this build if the link goes.
    with contextlib.suppress(HatchTorchError):
        forwarders.ask_again(root)
    return True


def fill(place: Path, name: str, entries: Sequence[Entry], lock: Lock, outer: Invocation) -> Path:
    """Install exactly these locked packages into a store, and return its folder."""
    packages = [_pylock_entry(entry, lock) for entry in sorted(entries, key=lambda e: e["name"])]
    pylock = tomlkit.dumps({"lock-version": "1.0", "created-by": "uv", "packages": packages})
    # A new content gets a new folder, so that a failed sync leaves the old one whole.
    digest = hashlib.sha256(pylock.encode()).hexdigest()[:8]
    store = place / f"{name}-{running_python()}-{digest}"
    store.mkdir(parents=True, exist_ok=True)
    if sys.platlibdir.lower() not in ("lib", "dlls"):  # Fedora's lib64, which a venv links too
        with contextlib.suppress(FileExistsError):
            (store / sys.platlibdir).symlink_to("lib")

    uv = uv_on_hand() or "uv"
    env = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pylock.toml")
        path.write_text(pylock, encoding="utf-8")
        command = [uv, "pip", "sync", str(path), f"--prefix={store}", f"--python={sys.executable}"]
        # From the project's folder, whose settings name the cache and the indexes' credentials.
        result = processes.capture(
            [*command, *_options(outer)], cwd=lock.path.parent, env=env, seconds=24 * 3600
        )
    if result.returncode:
        raise HatchTorchError(
            f"uv could not install {name} from {lock.path.name}. Mend what it names below, and "
            f"sync again.\n{redacted(result.stderr.strip())}"
        )
    return store


def discard_others(place: Path, name: str, kept: Iterable[Path]) -> None:
    names = {store.name for store in kept}
    for store in place.glob(f"{name}-3.*"):
        if store.name not in names:
            shutil.rmtree(store, ignore_errors=True)


def _pylock_entry(entry: Entry, lock: Lock) -> dict[str, Any]:
    package = {"name": entry["name"], "version": entry["version"]}
    if "://" in entry["source"]["registry"]:
        package["index"] = entry["source"]["registry"]
    for file in lock.files(entry):
        path = local_path(file.url)
        place = {"path": str(path)} if path else {"url": file.url}
        table = {
            "name": file.filename,
            **place,
            "hashes": {"sha256": file.sha256} if file.sha256 else {},
        }
        if file.is_wheel:
            package.setdefault("wheels", []).append(table)
        else:
            package["sdist"] = table
    return package


def _options(outer: Invocation) -> list[str]:
    options = [word for word in outer.words if word in _SWITCHES]
    for flag in _WITH_VALUE:
        options += [word for value in outer.values(flag) for word in (flag, value)]
    for flag in _WITH_PATH:
        options += [f"{flag}={outer.folder / value}" for value in outer.values(flag)]
    return options

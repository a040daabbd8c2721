"""Write a lock with versions and no dependencies, from which uv takes the versions to keep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from hatch_torch.base.toml_text import render
from hatch_torch.catalog.stack import STACK
from hatch_torch.model.backends import in_url
from hatch_torch.project import forwarders
from hatch_torch.resolve.graph.scratch import Routes
from hatch_torch.uv.lockfile import LockedPackage, Lockfile

_HEADER = ("version", "revision", "requires-python", "options")
_FORKS = ("resolution-markers", "supported-markers", "required-markers")
# uv heeds a preference's index only for a package that is sent to one, so any URL will do.
_SOME_INDEX = "https://default-index.invalid/simple"


def preferences(
    lock: Lockfile,
    *,
    routes: Routes | None = None,
    with_forks: bool = True,
    keep: Callable[[LockedPackage], bool] = lambda package: True,
) -> str:
    """Return the text of a lock that holds only the versions in `lock`.

    The stack's releases are listed as coming from the default index.
    """
    default = {"registry": _default_registry(lock)}
    entries: list[dict[str, Any]] = []
    for package in filter(keep, lock.packages):
        release = forwarders.locked_release(package, lock)
        stands_for_a_release = package.name in STACK or forwarders.is_a_forwarder(package)
        if stands_for_a_release and release:
            found = [(release, default)]
            for index in (routes or {}).get(package.name, {}).values():
                found.append((f"{release}+{in_url(index.url) or 'cpu'}", {"registry": index.url}))
        elif package.version and {"registry", "git"} & package.source.keys():
            found = [(package.version, package.source)]
        else:
            continue
        for version, source in found:
            entry = {"name": package.name, "version": version, "source": source}
            _add(entries, entry, package.forks if with_forks else [])

    keys = (*_HEADER, *_FORKS) if with_forks else _HEADER
    lines = [f"{key} = {render(lock.data[key])}" for key in keys if key in lock.data]
    for entry in entries:
        lines += ["", "[[package]]", *(f"{key} = {render(value)}" for key, value in entry.items())]
    return "\n".join([*lines, ""]) if entries else ""


def _add(entries: list[dict[str, Any]], entry: dict[str, Any], forks: list[str]) -> None:
    """Add an entry, merging several builds of one release into one for all of their forks."""
    same = next((old for old in entries if entry.items() <= old.items()), None)
    if same is None:
        entries.append(same := entry)
    if forks:
        same["resolution-markers"] = [*same.get("resolution-markers", []), *forks]


def _default_registry(lock: Lockfile) -> str:
    """Guess the default index as the one with the most packages, since a lock does not name it."""
    pairs = {(package.registry, package.name) for package in lock.packages}
    counts = Counter(registry for registry, _ in pairs if registry and not in_url(registry))
    return max(sorted(counts), key=counts.__getitem__, default=_SOME_INDEX)

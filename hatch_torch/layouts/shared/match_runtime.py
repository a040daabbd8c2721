"""Packages that uv builds against the locked torch, by its setting `match-runtime`.

uv builds one again when torch's source in the lock changes, and a forwarder's source is only its
folder. So in such a project the folder is named for its release. Another build of that release
is a change that uv cannot see.
"""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from hatch_torch.base import files
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.model.needs import name_of
from hatch_torch.project.project import Project
from hatch_torch.uv.arguments import UvArguments


def built_against(project: Project, name: str) -> list[str]:
    """Return the packages whose builds are to have the locked version of `name`."""
    own_file = project.root / "uv.toml"
    settings = files.read_toml(own_file) if own_file.is_file() else project.get("tool", "uv")
    packages = set()
    for package, entries in (files.dig(settings, "extra-build-dependencies") or {}).items():
        for entry in entries:
            if files.dig(entry, "match-runtime") and name_of(entry["requirement"]) == name:
                packages.add(name_of(package))
    return sorted(packages)


def check_no_build_goes_stale(
    project: Project, source: Path, site: Path, name: str, version: str, arguments: UvArguments
) -> None:
    """Refuse to put `version` of `name` in `site` under packages that uv would leave as they are.

    `source` is the folder of the forwarder that is being built.
    """

    def installed(package: str) -> metadata.Distribution | None:
        return next(iter(metadata.distributions(name=package, path=[str(site)])), None)

    stale = [
        p for p in built_against(project, name) if installed(p) and not arguments.reinstalls(p)
    ]
    earlier = installed(name) if stale else None
    if earlier is None or earlier.version == version:
        return
    if f'/{source.name}"' not in (earlier.read_text("direct_url.json") or ""):
        return  # it came from another source, so uv builds them again
    again = " ".join(f"--reinstall-package {package}" for package in stale)
    raise HatchTorchError(
        f"{name} is to go from {earlier.version} to {version}, and uv would keep what it built "
        f"against the first: {', '.join(stale)}. Run `uv cache clean {' '.join(stale)}`, and then "
        f"sync with `{again}`."
    )

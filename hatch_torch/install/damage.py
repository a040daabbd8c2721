"""Packages that an installer takes for whole, though they are not."""

from __future__ import annotations

from hatch_torch.environment.environment import Environment
from hatch_torch.environment.ownership import missing_files


def damaged_packages(environment: Environment) -> list[str]:
    """The names to reinstall. Removing a package also removes the files that a twin shares."""
    return sorted(package.name for package in missing_files(environment))

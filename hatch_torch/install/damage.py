"""Packages that an installer believes are complete, though some of their files are gone."""

from __future__ import annotations

from hatch_torch.environment.environment import Environment
from hatch_torch.environment.ownership import missing_files


def damaged_packages(environment: Environment) -> list[str]:
    """Return the names of the packages that have lost files, and must be reinstalled.

    That happens when another package that shared those files is removed.
    """
    return sorted(package.name for package in missing_files(environment))

"""What `init` goes by, whatever the layout."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.project.project import Project


class Adoption(NamedTuple):
    project: Project  # the workspace's root
    requirement: str  # on hatch-torch itself
    mirror: str | None  # of the PyTorch index, which the hand-written routing used
    offline: bool

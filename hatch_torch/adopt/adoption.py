"""What `init` goes by, whatever the layout."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings


class Adoption(NamedTuple):
    project: Project  # the workspace's root, with its hand-written routing taken out
    requirement: str  # on hatch-torch itself
    mirror: str | None  # of the PyTorch index, which the hand-written routing used
    settings: Settings
    plain: bool = False  # `init --plain`, for a shared lock
    by_hand: dict[str, str] | None = None  # the backend that that routing gave each platform

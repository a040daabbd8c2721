"""The ways to deliver a choice to an installer, behind one interface."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, cast

from hatch_torch.project.layout import Layout

if TYPE_CHECKING:
    from hatch_torch.layouts.base import LayoutInterface
    from hatch_torch.project.project import Project

_FOLDERS = {Layout.SHARED_LOCK: "shared", Layout.HOOK: "hook", Layout.IN_PLACE: "in_place"}


def load(layout: Layout) -> LayoutInterface:
    """Return a layout's code. Only the one that is used is imported."""
    module = import_module(f"{__name__}.{_FOLDERS[layout]}.layout")
    return cast("LayoutInterface", module.LAYOUT)


def detect(project: Project) -> LayoutInterface:
    """Return the code of a project's layout. One with no layout is treated as the hook would."""
    return load(project.layout or Layout.HOOK)

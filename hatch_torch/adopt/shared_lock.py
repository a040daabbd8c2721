"""The shared lock's layout, which has two formats and no hook."""

from __future__ import annotations

from hatch_torch.adopt import shared_forwarding, shared_plain, shared_tables
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.uv_tables import add_default_groups, remove_default_groups
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.deliver import origin
from hatch_torch.model.results import PYPI
from hatch_torch.project.shared_table import TABLE, TOOL_GROUP

ADVICE = "To lock other backends, edit `backends` in [tool.hatch-torch], and run this again."


def add(changes: Changes, adoption: Adoption) -> None:
    _check_possible(adoption)
    document = changes.document()
    if not any(map(origin.is_ours, document.get("dependency-groups", TOOL_GROUP) or [])):
        ourselves = origin.where_it_runs(adoption.requirement, adoption.project.requires_python)
        document.extend(("dependency-groups", TOOL_GROUP), [ourselves])
    add_default_groups(document, [TOOL_GROUP])
    if adoption.plain:
        shared_plain.add(changes, adoption)
        shared_forwarding.remove(changes)
    else:
        shared_forwarding.add(
            changes, adoption.project, adoption.settings, ourselves=adoption.requirement
        )
    if adoption.settings.index_url:
        document.set((*TABLE, "index"), adoption.settings.index_url)


def remove(changes: Changes) -> None:
    document = changes.document()
    shared_tables.write(document, shared_tables.Routing())
    shared_forwarding.remove(changes)
    remove_default_groups(document, [TOOL_GROUP])
    document.delete(TABLE)


def _check_possible(adoption: Adoption) -> None:
    project = adoption.project
    if adoption.plain and project.get("project") is None:
        raise HatchTorchError(
            "uv lets dependency groups conflict only within a project. Give the workspace's root "
            "a [project] table that depends on its members, or leave out --plain."
        )
    if adoption.settings.index_url == PYPI:
        raise HatchTorchError(
            "PyPI has one build of each release, so there is nothing to lock side by side. "
            "Unset HATCH_TORCH_INDEX, or point it at a mirror of the PyTorch index."
        )
    if adoption.plain and project.get(*shared_tables.ENVIRONMENTS) and not project.routing_groups:
        raise HatchTorchError(
            "A plain shared lock writes tool.uv.environments itself. Delete that setting, or leave "
            "out --plain. Nothing was changed."
        )

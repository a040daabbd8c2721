"""What a project takes along from one layout to another."""

from __future__ import annotations

from hatch_torch.adopt import hook
from hatch_torch.adopt.changes import Changes
from hatch_torch.project import shared_table
from hatch_torch.project.layout import SELECTOR_FOLDER, Layout
from hatch_torch.project.project import Project
from hatch_torch.project.remembered import Use, read_use

_TABLE = ("metadata", "hooks", "torch")
_IN_EVERY_LAYOUT = ("index", "sources")


def carry_settings(changes: Changes, before: Project, layout: Layout) -> None:
    """`before` is the member that held them."""
    settings = dict(before.settings_table)
    settings.pop("packages", None)  # only pip needs it, and `init` fills it in anew
    if layout is Layout.HOOK:
        document, keys = hook.hatch_setting(changes, *_TABLE)
    elif layout is Layout.SELECTOR:
        document = changes.document(f"{SELECTOR_FOLDER}/pyproject.toml")
        keys = ("tool", "hatch", *_TABLE)
    else:
        document, keys = changes.document(), shared_table.TABLE
    for key, value in settings.items():
        if layout.has_hook or key in _IN_EVERY_LAYOUT:
            document.set((*keys, key), value)
        else:
            changes.notes.append(f"Dropped the hook's setting `{key} = {value!r}`.")
    if (used := read_use(before.root)) != Use():
        changes.memories.append(used)

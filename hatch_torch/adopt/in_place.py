"""The layout that keeps a project's own extras or groups for each backend, and its lock."""

from __future__ import annotations

from hatch_torch.adopt import outlook
from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.project import variants
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.python import project_python
from hatch_torch.project.variants import FORMAT, KEYS, TABLE

ADVICE = (
    "The project's own routing and uv.lock stay as they are, and `hatch-torch sync` picks from "
    "them. To have the hardware decide under bare uv instead, run `hatch-torch init --convert`."
)


def add(changes: Changes, adoption: Adoption) -> None:
    document = changes.document()
    if document.get(*TABLE) is None:
        document.set((*TABLE, "format"), FORMAT)
    if not any(document.get(*TABLE, key) for key in KEYS.values()):  # else the user's list stands
        for kind, name in variants.found_in(adoption.project):
            document.extend((*TABLE, KEYS[kind]), [name])
    project = changes.project()
    variants.listed_in(project)  # which refuses a wrong list
    checkout = Checkout(project, adoption.settings, project_python(project))
    changes.outlook += outlook.in_its_place(checkout)


def remove(changes: Changes) -> None:
    changes.document().delete(TABLE)

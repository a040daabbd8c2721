"""The layout with the hook in the project's own build."""

from __future__ import annotations

from typing import Any

from hatch_torch.adopt.adoption import Adoption
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document, Keys
from hatch_torch.adopt.survey import Survey, survey
from hatch_torch.adopt.uv_tables import SOURCES
from hatch_torch.deliver import origin
from hatch_torch.model.needs import name_of
from hatch_torch.project import folder
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import ROUTES_PACKAGE, SELECTOR_FOLDER
from hatch_torch.project.python import project_python
from hatch_torch.project.settings import VARIABLES

ADVICE = (
    "If others depend on this project by git URL, prefer `init --selector`: "
    "this layout's pins would enter their locks."
)
_CACHE_KEYS = ("tool", "uv", "cache-keys")
# Setting any key replaces uv's defaults, so those that matter are repeated.
_USUAL_KEYS = [{"file": "pyproject.toml"}, {"dir": "src"}]
_OUR_KEYS: list[dict[str, str]] = [
    {"dir": folder.FOLDER},
    {"file": f"{folder.FOLDER}/{folder.ROUTES}"},
    *folder.cache_keys(),
    *({"env": name} for name in VARIABLES),
]
_VENV = ".venv"  # so that a new environment never gets an old answer
_OLD_GLOB_KEY = {"file": f"{folder.FOLDER}/watch/*"}  # some projects have it, and it still works


def add(changes: Changes, adoption: Adoption) -> None:
    document = changes.document()
    watched = [*adoption.project.requirements_file_names, "uv.lock", *members_files(changes)]
    if (changes.root / "hatch.toml").is_file():
        watched.insert(0, "hatch.toml")
    add_to_build(document, adoption.requirement, watched)

    table, keys = hatch_setting(changes, "metadata", "hooks", "torch")
    found = surveyed(changes, adoption)
    add_table(table, keys, {"index": adoption.mirror, "backends": found.backends})
    have = set(map(_name_and_marker, table.get(*keys, "packages") or []))
    if new := [entry for entry in found.packages if _name_and_marker(entry) not in have]:
        table.extend((*keys, "packages"), new)
    add_table(*hatch_setting(changes, "build", "hooks", "torch"), {})


def remove(changes: Changes) -> None:
    document = changes.document()
    for kind in ("metadata", "build"):
        table, keys = hatch_setting(changes, kind, "hooks", "torch")
        table.delete(keys)
    document.discard(("build-system", "requires"), origin.is_ours)
    if document.get("project", "dependencies") is not None:
        document.discard(("project", "dynamic"), lambda key: key == "dependencies")
    document.delete((*SOURCES, ROUTES_PACKAGE))
    ours = (*_OUR_KEYS, _OLD_GLOB_KEY, {"file": "uv.lock"}, {"dir": _VENV})
    document.discard(_CACHE_KEYS, lambda key: key in ours)
    if document.get(*_CACHE_KEYS) == _USUAL_KEYS:
        document.delete(_CACHE_KEYS)


def surveyed(changes: Changes, adoption: Adoption) -> Survey:
    project = adoption.project.with_the_hook
    checkout = Checkout(project, adoption.settings, project_python(project))
    if adoption.by_hand:
        checkout.last = checkout.last._replace(backends_by_hand=adoption.by_hand)
        changes.memories.append(checkout.last)
    found = survey(checkout)
    changes.notes += found.notes
    changes.outlook += found.outlook
    return found


def hatch_setting(changes: Changes, *keys: str) -> tuple[Document, Keys]:
    """Where a [tool.hatch] setting counts: hatch.toml replaces whole top-level tables."""
    if (changes.root / "hatch.toml").is_file():
        beside = changes.document("hatch.toml")
        if beside.get(keys[0]) is not None:
            return beside, keys
    return changes.document(), ("tool", "hatch", *keys)


def members_files(changes: Changes) -> list[str]:
    """As patterns, so that they take in the members that come later."""
    patterns = changes.document().get("tool", "uv", "workspace", "members") or []
    folders = (changes.name_of(changes.root / pattern) for pattern in patterns)
    return [f"{name}/pyproject.toml" for name in folders if name not in (".", SELECTOR_FOLDER)]


def add_to_build(
    document: Document, requirement: str, watched: list[str], workspace: str = ""
) -> None:
    """Make uv call the hook, and call it again whenever a `watched` file changes.

    `workspace` leads from the hook's folder to the root, from which those are named.
    """
    if not any(map(origin.is_ours, document.get("build-system", "requires") or [])):
        document.extend(("build-system", "requires"), [requirement])
    dynamic = document.get("project", "dynamic") or []
    if document.get("project", "dependencies") is None and "dependencies" not in dynamic:
        document.set(("project", "dependencies"), [])
    document.extend(("project", "dynamic"), ["dependencies"])
    usual = _USUAL_KEYS if document.get(*_CACHE_KEYS) is None else [{"file": "pyproject.toml"}]
    files = [{"file": f"{workspace}{name}"} for name in watched]
    environment = {"dir": f"{workspace}{_VENV}"}
    document.extend(_CACHE_KEYS, [*usual, *files, environment, *_OUR_KEYS])
    document.discard(_CACHE_KEYS, lambda key: key == _OLD_GLOB_KEY)
    document.set((*SOURCES, ROUTES_PACKAGE), {"path": folder.FOLDER, "package": False})


def add_table(document: Document, keys: Keys, settings: dict[str, Any]) -> None:
    """Add a table and its non-empty settings, leaving what the user has set."""
    if document.get(*keys) is None:
        document.set(keys, {})
    for key, value in settings.items():
        if value and document.get(*keys, key) is None:
            document.set((*keys, key), value)


def _name_and_marker(entry: str) -> tuple[str, str]:
    return name_of(entry), entry.partition(";")[2].strip()

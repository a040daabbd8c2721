"""A shared lock's format 2: a fork for each backend, and forwarding packages for real machines."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from hatch_torch.adopt import (
    forwarder_files,
    forwarding_routes,
    own_source,
    shared_tables,
    team_notes,
)
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.shared_tables import Routing
from hatch_torch.adopt.uv_tables import SOURCES
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.files import dig, parse_toml, read_toml
from hatch_torch.deliver import origin
from hatch_torch.deliver.team_plan import plan_team
from hatch_torch.project import forks, forwarders
from hatch_torch.project.layout import ROUTES_MEMBER
from hatch_torch.project.project import Project
from hatch_torch.project.settings import Settings
from hatch_torch.project.shared_table import FORWARDING, TABLE, TOOL_GROUP
from hatch_torch.resolve.team_routes import TeamRoutes

_MEMBERS = ("tool", "uv", "workspace", "members")
_EXCLUDE = ("tool", "uv", "workspace", "exclude")
_FORWARDERS = f"{forwarders.FOLDER}/*"
# uv passes over a member whose folder is missing, and would take the default index's torch.
_ON_THE_MEMBER = f"{ROUTES_MEMBER}; {forks.marker_of('never')}"


def add(
    changes: Changes,
    project: Project,
    settings: Settings,
    lock_options: Sequence[str] = (),
    ourselves: str | None = None,
) -> None:
    """`ourselves` is the source that the project's requirement on hatch-torch must keep up with."""
    document = changes.document()
    plan = plan_team(project, settings, lock_options)
    document.set((*TABLE, "format"), FORWARDING)
    document.set((*TABLE, "backends"), list(plan.routes.routes))
    document.delete((*TABLE, "platforms"))
    shared_tables.write(document, Routing())
    if ourselves and project.layout and changes.pending():
        own_source.bring_up_to_date(changes, ourselves)
    _write_folder(changes, project, plan.routes)
    changes.notes += team_notes.notes(plan)
    if not project.shared_table.forwards:
        changes.outlook += team_notes.outlook(plan)
        changes.notes.append(
            f"Run `uv lock`, and commit it with {forwarders.FOLDER}/. Then plain `uv sync` gives "
            "each machine its own build."
        )


def remove(changes: Changes) -> None:
    document = changes.document()
    if document.get(*SOURCES, ROUTES_MEMBER):
        document.discard(_MEMBERS, lambda member: member == forwarders.FOLDER)
        document.discard(_EXCLUDE, lambda pattern: pattern == _FORWARDERS)
        document.discard(("dependency-groups", TOOL_GROUP), lambda line: line == _ON_THE_MEMBER)
        document.delete((*SOURCES, ROUTES_MEMBER))
    if _has_our_routes(changes.root):
        changes.delete(forwarders.ROUTES_FILE)
    for name in forwarders.versions_in(changes.root):
        changes.delete(forwarders.file_of(name))


def _has_our_routes(root: Path) -> bool:
    path = root / forwarders.ROUTES_FILE
    return path.is_file() and dig(read_toml(path), "project", "name") == ROUTES_MEMBER


def _write_folder(changes: Changes, project: Project, routes: TeamRoutes) -> None:
    root, document = changes.root, changes.document()
    ours = [forwarders.file_of(name) for name in forwarders.versions_in(root)]
    if _has_our_routes(root):
        ours.append(forwarders.ROUTES_FILE)
    requirement = next(
        filter(origin.is_ours, document.get("dependency-groups", TOOL_GROUP) or []), None
    )
    if requirement is None:
        raise HatchTorchError(
            f"The dependency group {TOOL_GROUP} has lost its requirement on hatch-torch. "
            "Run `hatch-torch init --shared-lock`."
        )

    texts = {forwarders.ROUTES_FILE: forwarding_routes.pyproject(routes, project.requires_python)}
    for name, forwarded in routes.forwarded.items():
        texts[forwarders.file_of(name)] = forwarder_files.pyproject(name, forwarded, requirement)
    for file in set(ours) - texts.keys():
        changes.delete(file)
    for file, text in texts.items():
        if file not in ours and (root / file).exists():
            raise HatchTorchError(f"{file} is another project's. Rename {forwarders.FOLDER}/.")
        # git or a formatter may have laid it out anew, which is no reason to write it.
        if file not in ours or read_toml(root / file) != parse_toml(text):
            changes.write(file, text)

    forwarder = PurePosixPath("/", forwarders.FOLDER, "torch")
    patterns = [pattern.strip("./") for pattern in document.get(*_MEMBERS) or []]
    if any("**" in pattern or forwarder.match(f"/{pattern}") for pattern in patterns):
        document.extend(_EXCLUDE, [_FORWARDERS])
    document.extend(_MEMBERS, [forwarders.FOLDER])
    document.extend(("dependency-groups", TOOL_GROUP), [_ON_THE_MEMBER])
    document.set((*SOURCES, ROUTES_MEMBER), {"workspace": True})

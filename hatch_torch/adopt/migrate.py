"""Hand-written routing, which would defeat the hook: migrated, or named as an obstacle."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document, Keys
from hatch_torch.adopt.uv_tables import INDEXES, SOURCES, sources_in
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.catalog.stack import INDEX_ONLY, STACK, TRITON
from hatch_torch.model.backends import PATTERN, in_url
from hatch_torch.model.needs import name_of
from hatch_torch.model.versions import intersect, some_version, without_local
from hatch_torch.project.project import Project
from hatch_torch.resolve.torch_index import DEFAULT_INDEX, TorchIndex


def migrate(changes: Changes, project: Project) -> str | None:
    """Take the routing out of a workspace's files. Returns the mirror that it used, if any."""
    folders = [member.root.relative_to(changes.root) for member in project.family]
    documents = [changes.document((folder / "pyproject.toml").as_posix()) for folder in folders]
    obstacles = [f"{doc.path}: {text}" for doc in documents for text in _obstacles(doc)]
    if obstacles := [*obstacles, *_contradictions(project)]:
        raise HatchTorchError("\n".join([*obstacles, "Nothing was changed."]))

    freed = {name for document in documents for name in _drop_sources(changes, document)}
    still_used = {name for document in documents for name in _indexes_in_use(document)}
    mirrors: list[str] = []
    for document in documents:
        indexes = [i for i in document.get(*INDEXES) or [] if _is_torchs(i, freed)]
        mirrors += filter(None, map(_as_mirror, indexes))
        unused = [index for index in indexes if index.get("name") not in still_used]
        document.discard(INDEXES, unused.__contains__)
        _drop_local_pins(changes, document)
    return min(mirrors, default=None)


def _obstacles(document: Document) -> Iterator[str]:
    for name, sources in sources_in(document).items():
        if name_of(name) in STACK and any("index" not in source for source in sources):
            yield f"tool.uv.sources.{name} points at a URL, a path or git. Delete that source."
    for line in document.get("tool", "uv", "override-dependencies") or []:
        if name_of(line) in STACK:
            yield (
                f"tool.uv.override-dependencies replaces every requirement on {name_of(line)}, "
                "the hook's too. Move it to constraint-dependencies, or delete it."
            )


def _contradictions(project: Project) -> Iterator[str]:
    specs = {need.spec for need in project.needs() if need.name == "torch" and not need.marker}
    if not some_version(intersect(*specs)):
        wanted = ", ".join(f"torch{spec}" for spec in sorted(specs))
        yield f"No one release fits {wanted}. Give them a version in common."


def _indexes_in_use(document: Document) -> set[str]:
    sources = (source for found in sources_in(document).values() for source in found)
    return {source["index"] for source in sources if "index" in source}


def _is_torchs(index: dict[str, Any], freed: set[str]) -> bool:
    url = index.get("url", "")
    if index.get("name") in freed and (index.get("explicit") or in_url(url)):
        return True
    return bool(url.startswith(DEFAULT_INDEX)) and not index.get("default")


def _as_mirror(index: dict[str, Any]) -> str | None:
    """One backend's index as the `index` setting; None for PyTorch's own."""
    url: str = index.get("url", "")
    if "@" in url or re.search(r"/(nightly|test)/", url):
        raise HatchTorchError(
            f"The index {index.get('name')!r} has credentials in its URL, or is a pre-release "
            "channel. Move credentials to netrc, or delete the index. Nothing was changed."
        )
    return None if url.startswith(DEFAULT_INDEX) else TorchIndex.around(url.rstrip("/")).setting


def _drop_sources(changes: Changes, document: Document) -> set[str]:
    """Returns the names of the indexes that they pointed at."""
    dropped = []
    for name, sources in sources_in(document).items():
        is_routed = name_of(name) in (*STACK, TRITON) or INDEX_ONLY.fullmatch(name_of(name))
        if is_routed and all("index" in source for source in sources):
            dropped += sources
            document.delete((*SOURCES, name))
            changes.notes.append(f"Removed the hand-written source for {name}.")
    if extras := sorted({source["extra"] for source in dropped if "extra" in source}):
        changes.notes.append(
            f"The extras {', '.join(extras)} still install torch, but the hardware now "
            "decides the build. To force one, set HATCH_TORCH_BACKEND."
        )
    return {source["index"] for source in dropped}


def _requirement_arrays(document: Document) -> list[Keys]:
    arrays: list[Keys] = [("project", "dependencies")]
    for table in (("project", "optional-dependencies"), ("dependency-groups",)):
        arrays += [(*table, name) for name in document.get(*table) or {}]
    return [*arrays, ("tool", "uv", "dev-dependencies"), ("tool", "uv", "constraint-dependencies")]


def _drop_local_pins(changes: Changes, document: Document) -> None:
    def migrated(line: Any) -> Any:
        name = name_of(line)
        if INDEX_ONLY.fullmatch(name) and name != "rocm":
            changes.notes.append(f"Removed {name}, which torch brings where it is needed.")
            return None
        if name in STACK and re.search(rf"\+({PATTERN})", line):
            changes.notes.append(f"Changed {line} to {without_local(line)}.")
            return without_local(line)
        return line

    for keys in _requirement_arrays(document):
        document.revise(keys, migrated, keep_empty=True)

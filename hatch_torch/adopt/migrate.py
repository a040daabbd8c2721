"""Hand-written routing, which would defeat the hook: migrated, or named as an obstacle."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hatch_torch import catalog
from hatch_torch.adopt.changes import Changes
from hatch_torch.adopt.editor import Document, Keys
from hatch_torch.backends import PATTERN, in_url
from hatch_torch.confirm import DEFAULT_INDEX
from hatch_torch.deliver.stack import INDEX_ONLY
from hatch_torch.errors import HatchTorchError
from hatch_torch.project import Project
from hatch_torch.versions import both, without_local, witness
from hatch_torch.wheels import name_of, normalized

SOURCES = ("tool", "uv", "sources")
INDEXES = ("tool", "uv", "index")


def is_routed(name: str) -> bool:
    return name in (*catalog.STACK, "triton") or bool(INDEX_ONLY.fullmatch(name))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _requirement_lists(document: Document) -> Iterator[Keys]:
    yield ("project", "dependencies")
    for table in (("project", "optional-dependencies"), ("dependency-groups",)):
        yield from ((*table, name) for name in document.get(*table) or {})
    yield from (("tool", "uv", key) for key in ("dev-dependencies", "constraint-dependencies"))


def _obstacles(document: Document) -> Iterator[str]:
    for name, sources in (document.get(*SOURCES) or {}).items():
        if normalized(name) in catalog.STACK and any("index" not in s for s in as_list(sources)):
            yield f"tool.uv.sources.{name} points at a URL, a path or git. Delete that source."
    for line in document.get("tool", "uv", "override-dependencies") or []:
        if name_of(line) in catalog.STACK:
            yield (
                f"tool.uv.override-dependencies replaces every requirement on {name_of(line)}, "
                "the hook's too. Move it to constraint-dependencies, or delete it."
            )


def migrate(changes: Changes, project: Project) -> str | None:
    """Take the routing out of a workspace's files. Returns the mirror that it used, if any."""
    names = [str(p.root.relative_to(changes.root) / "pyproject.toml") for p in project.family]
    documents = [changes.document(name.replace("\\", "/")) for name in names]
    obstacles = [f"{doc.path}: {text}" for doc in documents for text in _obstacles(doc)]
    torch = [need for need in project.needs() if need.name == "torch" and not need.marker]
    if not witness(both(*(need.spec for need in torch))):
        wanted = ", ".join(sorted({f"torch{need.spec}" for need in torch}))
        obstacles.append(f"No one release fits {wanted}. Give them a version in common.")
    if obstacles:
        raise HatchTorchError("\n".join([*obstacles, "Nothing was changed."]))

    used = {index for document in documents for index in _drop_sources(changes, document)}
    still_used = {
        source.get("index")
        for document in documents
        for sources in (document.get(*SOURCES) or {}).values()
        for source in as_list(sources)
    }
    mirrors = set()

    def without_torch_indexes(index: dict[str, Any]) -> dict[str, Any] | None:
        url = index.get("url", "")
        ours = index.get("name") in used and (index.get("explicit") or in_url(url))
        if not (ours or (url.startswith(DEFAULT_INDEX) and not index.get("default"))):
            return index
        if "@" in url or re.search(r"/(nightly|test)/", url):
            raise HatchTorchError(
                f"The index {index.get('name')!r} has credentials in its URL, or is a pre-release "
                "channel. Move credentials to netrc, or delete the index. Nothing was changed."
            )
        if not url.startswith(DEFAULT_INDEX) and (backend := in_url(url)):
            head, _, tail = url.rstrip("/").rpartition(backend)
            mirrors.add(f"{head}{{backend}}{tail}".removesuffix("/{backend}"))
        return index if index.get("name") in still_used else None

    for document in documents:
        document.revise(INDEXES, without_torch_indexes)
        _drop_local_pins(changes, document)
    return min(mirrors, default=None)


def _drop_sources(changes: Changes, document: Document) -> set[str]:
    indexes: set[str] = set()
    extras: set[str] = set()
    for name, sources in dict(document.get(*SOURCES) or {}).items():
        if is_routed(normalized(name)) and all("index" in s for s in as_list(sources)):
            indexes.update(source["index"] for source in as_list(sources))
            extras.update(source["extra"] for source in as_list(sources) if "extra" in source)
            document.delete((*SOURCES, name))
            changes.notes.append(f"Removed the hand-written source for {name}.")
    if extras:
        changes.notes.append(
            f"The extras {', '.join(sorted(extras))} still install torch, but the hardware now "
            "decides the build. To force one, set HATCH_TORCH_BACKEND."
        )
    return indexes


def _drop_local_pins(changes: Changes, document: Document) -> None:
    def change(line: Any) -> Any:
        name = name_of(line)
        if INDEX_ONLY.fullmatch(name) and name != "rocm":
            changes.notes.append(f"Removed {name}, which torch brings where it is needed.")
            return None
        if name in catalog.STACK and re.search(rf"\+({PATTERN})", line):
            changes.notes.append(f"Changed {line} to {without_local(line)}.")
            return without_local(line)
        return line

    for keys in list(_requirement_lists(document)):
        document.revise(keys, change, keep_empty=True)

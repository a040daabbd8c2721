"""A set of file edits: shown as a diff, or applied with a way back."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import re
from pathlib import Path
from typing import Any

from hatch_torch import checkout, files
from hatch_torch.adopt.editor import Document, split_lines

UNDO = "undo.json"


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _lines(data: bytes) -> list[str]:
    return split_lines(data.decode("latin-1"))  # maps every byte, whatever the encoding


class Changes:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        self._documents: dict[str, Document] = {}
        self._restored: dict[str, bytes] = {}

    def document(self, name: str = "pyproject.toml") -> Document:
        if name not in self._documents:
            self._documents[name] = Document(self.root / name)
        return self._documents[name]

    def delete(self, name: str) -> None:
        self._restored[name] = b""

    def pending(self) -> dict[str, bytes]:
        """Each changed file's new content; empty for one that goes."""
        new = {name: doc.content().encode() for name, doc in self._documents.items()}
        new.update(self._restored)
        return {name: data for name, data in new.items() if data != _bytes(self.root / name)}

    def diff(self) -> str:
        lines: list[str] = []
        for name, data in self.pending().items():
            old, new = (
                d.decode(errors="replace").splitlines() for d in (_bytes(self.root / name), data)
            )
            lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
        return re.sub(r"(https?://)[^/\s\"']*@", r"\1****@", "\n".join(lines))

    def _undo(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            return dict(checkout.load_json(self.root, UNDO).get("files", {}))
        return {}

    def _before_init(self, name: str) -> bytes | None:
        """A file as it was before `init`, if nobody has changed it since."""
        entry, data = self._undo().get(name), _bytes(self.root / name)
        if not entry or entry["sha256"] != hashlib.sha256(data).hexdigest():
            return None
        lines = _lines(data)
        for start, stop, old in reversed(entry["hunks"]):
            lines[start:stop] = old
        return "".join(lines).encode("latin-1")

    def restore_exactly(self) -> bool:
        before = {name: self._before_init(name) for name in self._undo()}
        if not before or None in before.values():
            return False
        self._restored.update({name: data or b"" for name, data in before.items()})
        return True

    def keep_a_way_back(self, *, first_time: bool) -> None:
        """Only the replaced lines are kept, so the file's other contents are copied nowhere."""
        undo = {} if first_time else self._undo()
        for name, data in self.pending().items():
            before = _bytes(self.root / name) if first_time else self._before_init(name)
            if before is None:
                checkout.store_json(self.root, UNDO, {"files": {}})
                return
            old, new = _lines(before), _lines(data)
            steps = difflib.SequenceMatcher(None, old, new, False).get_opcodes()
            hunks = [[j1, j2, old[i1:i2]] for step, i1, i2, j1, j2 in steps if step != "equal"]
            undo[name] = {"sha256": hashlib.sha256(data).hexdigest(), "hunks": hunks}
        checkout.store_json(self.root, UNDO, {"files": undo})

    def apply(self) -> None:
        # The root's pyproject.toml refers to the others, so it goes last.
        for name, data in sorted(self.pending().items(), key=lambda x: x[0] == "pyproject.toml"):
            if data or name == "hatch.toml":
                files.write(self.root / name, data)
            else:
                (self.root / name).unlink()

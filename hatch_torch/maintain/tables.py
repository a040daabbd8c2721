"""Editing one of the catalog's tables, without ever trading a fact for a weaker one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

from hatch_torch.base.files import read_text, write
from hatch_torch.catalog.tables import STANDINGS
from hatch_torch.model.backends import toolkit
from hatch_torch.model.versions import release


def note_as_read(folder: Path, subject: str) -> None:
    """Record in dates.tsv that a subject's wheels were read today."""
    path = folder / "dates.tsv"
    write(path, re.sub(rf"(?m)^{subject}\t.*", f"{subject}\t{date.today()}", read_text(path)))


def _strength(fact: str) -> int:
    """Rank a fact by how well it is known. Higher is better."""
    return -list(STANDINGS).index(fact[-1]) if fact[-2:-1] == "/" else 0


class Table:
    """A table of the catalog whose first column is a release of torch."""

    def __init__(self, path: Path, identity: Sequence[int]) -> None:
        """`identity` is the columns that, with the version, tell rows apart."""
        self.path, self._identity = path, (0, *identity)
        lines = read_text(path).splitlines()
        self._header = [line for line in lines if line.startswith("#")]
        self.rows = [line.split("\t") for line in lines if not line.startswith("#")]
        self.touched = False

    def carried(self, version: str, wanted: Callable[[list[str]], bool]) -> list[str] | None:
        """Return the newest earlier row that is `wanted`, with its facts marked as inferred."""
        older = [row for row in self.rows if release(row[0]) < release(version) and wanted(row)]
        row = max(older, key=lambda row: (release(row[0]), toolkit(row[1])), default=None)
        return row and [re.sub("/[mur]$", "/i", fact) for fact in row]

    def put(self, new: list[str]) -> None:
        """Add a row, or merge it into its existing one.

        An old fact stays unless the new one is measured or better known.
        """

        def key(row: list[str]) -> list[str]:
            return [row[column].partition("/")[0] for column in self._identity]

        self.touched = True
        for row in self.rows:
            if key(row) == key(new):
                row[:] = [
                    fact if fact.endswith("/m") or _strength(fact) > _strength(old) else old
                    for old, fact in zip(row, new, strict=True)
                ]
                return
        position = sum(release(row[0]) <= release(new[0]) for row in self.rows)  # in release order
        self.rows.insert(position, new)

    def text(self) -> str:
        """Return the table as its file should hold it."""
        return "".join(f"{line}\n" for line in (*self._header, *map("\t".join, self.rows)))

"""Print the diff of extensions.tsv from real wheels: python -m hatch_torch.maintain.extensions

With no argument it reads every release that is newer than the table. NAME does that for one
package, and NAME==VERSION reads one release again.
"""

from __future__ import annotations

import argparse
import difflib
import re
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from hatch_torch.base import files
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.catalog.stack import STACK
from hatch_torch.catalog.tables import FOLDER, items_of, value_of
from hatch_torch.cli.common import guarded
from hatch_torch.environment.fatbin import count_code
from hatch_torch.index import http, metadata
from hatch_torch.index.folders import local_path
from hatch_torch.index.reader import Reader
from hatch_torch.index.wheels import File
from hatch_torch.maintain.refresh import default_index
from hatch_torch.model.needs import name_of

# By name, since some packages open these at run time and list them nowhere.
_CUDA_LIBRARY = re.compile(rb"lib(?:cudart|cublas)\.so\.(\d\d)")


class Row(NamedTuple):
    package: str
    first: str
    last: str
    stack: str
    cuda: str
    card: str

    def says_the_same(self, other: Row) -> bool:
        same_stack = set(items_of(self.stack)) == set(items_of(other.stack))
        same_card = "/?" in (self.card, other.card) or value_of(self.card) == value_of(other.card)
        return same_stack and value_of(self.cuda) == value_of(other.cuda) and same_card


@contextmanager
def _opened(file: File) -> Iterator[IO[bytes]]:
    path = local_path(file.url)
    with path.open("rb") if path else tempfile.TemporaryFile() as stream:
        if not path:
            print(f"Fetching {file.filename}", file=sys.stderr)
            if http.get(file.url, spill=stream) is None:
                raise http.failure(file.url, "lists this file but does not serve it")
        yield stream


def _binary_facts(file: File) -> tuple[str, str]:
    """The CUDA major and the oldest card."""
    majors: set[bytes] = set()
    code: Counter[int] = Counter()
    with _opened(file) as stream, zipfile.ZipFile(stream) as wheel:
        for name in (name for name in wheel.namelist() if re.search(r"\.so($|\.)", name)):
            majors.update(_CUDA_LIBRARY.findall(wheel.read(name)))
            with wheel.open(name) as library:
                code.update({found.arch: count for found, count in count_code(library).items()})
    if len(majors) != 1:  # none is needed, or there is a library for each
        return "/m", "-"
    # A few objects are built for the compiler's default target, which is no support for it.
    supported = [arch for arch, count in code.items() if count * 10 >= max(code.values())]
    return f"{majors.pop().decode()}/m", f"{min(supported)}/m" if supported else "/?"


def measure(file: File, before: Row | None) -> Row:
    """What metadata and binaries do not show is carried from the run before, as inferred."""
    needs = [need for need in metadata.requirements(file) if need.name in STACK and not need.marker]
    clauses = sorted(f"{need.name}{clause}" for need in needs for clause in need.specifier)
    stack = f"{','.join(clauses)}/m"
    if not clauses:
        stack = f"{value_of(before.stack)}/i" if before and value_of(before.stack) else "-"
    cuda, card = _binary_facts(file) if file.floor("linux-x86_64") is not None else ("-", "-")
    if in_the_name := re.search(r"-cu(?:da)?(\d\d)", file.name):
        cuda = f"{in_the_name[1]}/u"
    return Row(file.name, str(file.version), str(file.version), stack, cuda, card)


def put(rows: list[Row], new: Row) -> None:
    """Extend the run that a release follows, correct the one that it is in, or start another."""
    version = Version(new.first)
    earlier = [
        n for n, r in enumerate(rows) if r.package == new.package and Version(r.first) <= version
    ]
    if not earlier:
        rows.append(new)
    elif not (run := rows[earlier[-1]]).says_the_same(new) and Version(run.first) < version:
        rows.append(new._replace(last=max(run.last, new.last, key=Version)))
    else:
        last = max(run.last, new.last, key=Version)
        card = run.card if new.card == "/?" else new.card
        rows[earlier[-1]] = new._replace(first=run.first, last=last, card=card)
    rows.sort(key=lambda row: (row.package, Version(row.first)))


def _wheels(url: str, wanted: Requirement, rows: Sequence[Row]) -> list[File]:
    """One wheel of each release to read: Linux's, or else any."""
    name = name_of(wanted.name)
    listed = [
        f for f in Reader().page(url, name).files if f.is_wheel and not f.version.is_prerelease
    ]
    listed.sort(key=lambda file: file.floor("linux-x86_64") is not None)
    by_version = {file.version: file for file in listed}
    if not by_version:
        raise HatchTorchError(f"The index has no wheel of {name}. Check the name.")
    known = max((Version(row.last) for row in rows if row.package == name), default=None)
    if wanted.specifier:
        versions = list(wanted.specifier.filter(by_version))
    else:
        versions = (
            [version for version in by_version if version > known] if known else [max(by_version)]
        )
    return [by_version[version] for version in sorted(versions)]


def _refresh(args: argparse.Namespace) -> int:
    path = args.catalog / "extensions.tsv"
    old = files.read_text(path).splitlines(keepends=True)
    rows = [Row(*line.rstrip("\n").split("\t")) for line in old if not line.startswith("#")]
    url = (args.pypi or default_index()).rstrip("/")
    for wanted in map(Requirement, args.packages or dict.fromkeys(row.package for row in rows)):
        for file in _wheels(url, wanted, rows):
            before = [
                r for r in rows if r.package == file.name and Version(r.first) <= file.version
            ]
            put(rows, measure(file, before[-1] if before else None))
    new = [line for line in old if line.startswith("#")] + ["\t".join(row) + "\n" for row in rows]
    sys.stdout.writelines(difflib.unified_diff(old, new, f"a/{path.name}", f"b/{path.name}", n=0))
    if args.write:
        files.write(path, "".join(new))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="extensions", description=__doc__)
    parser.add_argument("packages", nargs="*", metavar="NAME[==VERSION]")
    parser.add_argument("--write", action="store_true", help="apply the diff")
    parser.add_argument("--catalog", type=Path, default=FOLDER, metavar="DIR")
    parser.add_argument("--pypi", metavar="URL", help="the default index, if not pip's")
    args = parser.parse_args(argv)
    return guarded("extensions", lambda: _refresh(args), as_json=False)


if __name__ == "__main__":
    sys.exit(main())

"""Copies of the catalog, for the maintainers' scripts."""

import shutil
from pathlib import Path

from hatch_torch.catalog import tables


def catalog_without(version):
    shutil.copytree(tables.FOLDER, "catalog")
    for path in Path("catalog").glob("*.tsv"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if not line.startswith(f"{version}\t")))

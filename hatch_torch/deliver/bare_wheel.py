"""The selector's editable wheel, which is a .dist-info folder and nothing else."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from typing import Any

from hatch_torch import checkout
from hatch_torch.deliver import memo
from hatch_torch.deliver.build_kind import classify
from hatch_torch.errors import HatchTorchError, one_message
from hatch_torch.files import read_toml

_TAG = "py3-none-any"
_WHEEL = f"Wheel-Version: 1.0\nGenerator: hatch-torch\nRoot-Is-Purelib: true\nTag: {_TAG}\n"
# The other keys of [project] only describe, and change nothing about an install.
_UNWRITTEN = ("optional-dependencies", "scripts", "gui-scripts", "entry-points")


def _check(project: dict[str, Any], path: str) -> None:
    odd = [key for key in _UNWRITTEN if project.get(key)]
    for key, plain in (("name", r"[\w.-]+"), ("version", r"\d+(\.\d+)*")):
        odd += [key] * (not re.fullmatch(plain, str(project.get(key, "")), re.ASCII))
    if odd:
        raise HatchTorchError(
            f"The selector's backend cannot build project.{odd[0]} as {path} has it. Undo that "
            'edit, or set build-backend = "hatchling.build" there and add hatchling to `requires`.'
        )


def _contents(output: str) -> tuple[str, dict[str, str]]:
    """The distribution as `name-version`, and the files of its .dist-info."""
    root, path = os.getcwd(), os.path.abspath("pyproject.toml")
    with one_message():
        delivery = memo.delivery_for(root, classify("wheel", "editable", root, output))
        project = (delivery and delivery.selector) or read_toml(path).get("project", {})
        _check(project, path)
    # pip must meet a pin before a bare `torch`.
    requirements = [*(delivery.requirements if delivery else ()), *project.get("dependencies", ())]
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project["name"]),
        ("Version", project["version"]),
        ("Requires-Python", project.get("requires-python")),
        *(("Requires-Dist", line) for line in requirements),
    ]
    lines = (f"{key}: {' '.join(str(value).split())}\n" for key, value in fields if value)
    files = {"METADATA": "".join(lines), "WHEEL": _WHEEL}
    if delivery:
        files[f"extra_metadata/{checkout.RECORD}"] = delivery.record
        for warning in delivery.warnings:
            print(f"hatch-torch: {warning}", file=sys.stderr)
    return f"{re.sub(r'[-_.]+', '_', project['name']).lower()}-{project['version']}", files


def write_metadata(folder: str) -> str:
    stem, files = _contents(folder)
    os.makedirs(info := os.path.join(folder, f"{stem}.dist-info"), exist_ok=True)
    with open(os.path.join(info, "METADATA"), "wb") as file:
        file.write(files["METADATA"].encode())
    return os.path.basename(info)


def write_wheel(folder: str) -> str:
    from base64 import urlsafe_b64encode
    from zipfile import ZipFile

    stem, files = _contents(folder)
    name, listed = f"{stem}-{_TAG}.whl", ""
    with ZipFile(os.path.join(folder, name), "w") as wheel:
        for member, text in files.items():
            path, data = f"{stem}.dist-info/{member}", text.encode()
            digest = urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            wheel.writestr(path, data)
            listed += f"{path},sha256={digest},{len(data)}\n"
        record = f"{stem}.dist-info/RECORD"
        wheel.writestr(record, f"{listed}{record},,\n")
    return name

"""The record of a choice, which is stored in an installed package's dist-info."""

from __future__ import annotations

import json
from typing import NamedTuple

from hatch_torch.base.files import parse_json
from hatch_torch.model.machine import Machine
from hatch_torch.model.machine_file import from_json
from hatch_torch.model.results import Choice

FORMAT = 1
FILENAME = "hatch-torch.json"  # under extra_metadata/


class Record(NamedTuple):
    """What an install chose and why, so that `verify-torch` can tell what has changed since."""

    machine: Machine
    backend: str | None = None  # None when nothing was chosen
    torch: str | None = None
    index_url: str | None = None
    device: str | None = None
    env: dict[str, str] | None = None
    reasons: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    ruled_out: tuple[str, ...] = ()
    accepts: str = ""  # the versions that the installer was free to pick
    requires: str = ""  # the project's own specifier
    named: bool = False  # the user or the project asked for this backend
    backends: tuple[str, ...] = ()  # those that the project supports
    uv_project: str | None = None  # the folder to run `uv sync` in

    def with_choice(self, choice: Choice) -> Record:
        """Return a copy with the fields that a Choice also has taken from that Choice."""
        shared = {key: getattr(choice, key) for key in choice._fields if key in self._fields}
        return self._replace(**shared)

    def dumps(self) -> str:
        """Return the record as the JSON that `loads` reads."""
        data = {"format": FORMAT, **self._asdict(), "machine": self.machine.to_json()}
        data["index"] = data.pop("index_url")
        return json.dumps(data, indent=1) + "\n"


def loads(text: bytes | str) -> Record:
    """Parse a record. Raises ValueError if it is damaged or too new."""
    data = parse_json(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"it is not format {FORMAT}")
    data.update(index_url=data.get("index"), machine=from_json(data.get("machine")))
    return Record(**{key: data[key] for key in Record._fields if key in data})

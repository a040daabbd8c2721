"""Machine and Gpu, and their JSON."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from hatch_torch.errors import HatchTorchError, suggest
from hatch_torch.files import PathLike, read_text
from hatch_torch.markers import ARCH_ALIASES

FORMAT = 1


class Gpu(NamedTuple):
    vendor: str
    name: str
    pci_id: str | None = None
    arch: str | None = None
    integrated: bool = False

    def __str__(self) -> str:
        prefix = "compute capability " if self.vendor == "nvidia" else ""
        return f"{self.name} ({prefix}{self.arch})" if self.arch else self.name


class Machine(NamedTuple):
    os: str
    arch: str
    python: str
    gpus: tuple[Gpu, ...] = ()
    libc: str | None = None
    os_version: str | None = None
    nvidia_driver: str | None = None
    jetson_l4t: str | None = None
    wsl: bool = False
    rosetta: bool = False
    gpus_hidden: bool = False
    problems: tuple[str, ...] = ()  # why a GPU is unusable or out of sight now

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    def __str__(self) -> str:
        system = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}.get(self.os, self.os)
        parts = [
            " ".join(filter(None, [system, self.os_version, self.arch])),
            "WSL2" * self.wsl,
            "Rosetta" * self.rosetta,
            self.libc,
            f"Python {self.python}",
            self.jetson_l4t and f"Jetson L4T {self.jetson_l4t}",
            self.nvidia_driver and f"NVIDIA driver {self.nvidia_driver}",
        ]
        return ", ".join(filter(None, parts))

    def to_json(self) -> dict[str, Any]:
        data = {key: value for key, value in self._asdict().items() if value not in (None, ())}
        data.pop("gpus", None)
        return {"format": FORMAT, **data, "gpus": [gpu._asdict() for gpu in self.gpus]}


def inventory(machine: Machine) -> list[str]:
    return [
        f"{count} x {gpu}" if (count := machine.gpus.count(gpu)) > 1 else str(gpu)
        for gpu in dict.fromkeys(machine.gpus)
    ]


# Each key's pattern or type, and an example for the error message.
_Rules = dict[str, tuple[str | type, str]]
_NUMBER = r"\d{1,6}(\.\d{1,6})*"
_MACHINE: _Rules = {
    "os": ("linux|windows|macos", '"linux", "windows" or "macos"'),
    "arch": ("x86_64|aarch64", '"x86_64" or "aarch64"'),
    "python": (r"3\.\d{1,2}(\.\d+)?t?", 'like "3.12" or "3.13t"'),
    "gpus": (list, "a list"),
    "libc": (rf"glibc {_NUMBER}|musl( {_NUMBER})?", 'like "glibc 2.35" or "musl 1.2"'),
    "os_version": (_NUMBER, 'like "15.2"'),
    "nvidia_driver": (_NUMBER, 'like "580.95.05"'),
    "jetson_l4t": (_NUMBER, 'like "36.4"'),
    "wsl": (bool, "true or false"),
    "rosetta": (bool, "true or false"),
    "gpus_hidden": (bool, "true or false"),
    "problems": (list, "a list"),
}
_GPU: _Rules = {
    "vendor": ("nvidia|amd|intel|apple", '"nvidia", "amd", "intel" or "apple"'),
    "name": (str, "text"),
    "pci_id": ("[0-9a-f]{4}:[0-9a-f]{4}", 'like "10de:1b80"'),
    "arch": (r"\d{1,2}\.\d|gfx\d{1,2}[0-9a-f]{2}", 'like "8.6" or "gfx1100"'),
    "integrated": (bool, "true or false"),
}


def _fields(data: Any, rules: _Rules, required: tuple[str, ...], where: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ValueError(f"{where.rstrip('.') or 'it'} must be a JSON object")
    fields = {}
    for key, value in data.items():
        key = key.strip().lower()
        if key not in rules:
            raise ValueError(f"{where}{key} is not a known key. {suggest(key, rules)}")
        if value is None:
            continue
        rule, example = rules[key]
        if isinstance(rule, str) and isinstance(value, str):
            value = " ".join(value.lower().split())
            value = ARCH_ALIASES.get(value, value)
            valid = bool(re.fullmatch(rule, value, re.ASCII))
        else:
            valid = isinstance(rule, type) and isinstance(value, rule)
        if not valid:
            raise ValueError(f"{where}{key} is {json.dumps(value)}, and must be {example}")
        fields[key] = value
    for key in required:
        if key not in fields:
            raise ValueError(f"{where}{key} is missing")
    return fields


def _gpu(data: Any, where: str) -> Gpu:
    fields = _fields(data, _GPU, ("vendor",), where)
    fields["name"] = fields.get("name", "").strip() or f"{fields['vendor']} GPU"
    gpu = Gpu(**fields)
    if gpu.arch and gpu.vendor != ("amd" if gpu.arch.startswith("gfx") else "nvidia"):
        raise ValueError(f"{where}arch is {gpu.arch!r}, which no {gpu.vendor} GPU has")
    return gpu


def from_json(data: Any) -> Machine:
    """Raises ValueError, naming the key at fault."""
    if isinstance(data, dict):
        data = dict(data)
        if (found := data.pop("format", FORMAT)) != FORMAT:
            raise ValueError(f"its format is {found!r}, and this hatch-torch reads format {FORMAT}")
    fields = _fields(data, _MACHINE, ("os", "arch", "python", "gpus"), "")
    fields["python"] = re.sub(r"^(3\.\d+)\.\d+", r"\1", fields["python"])
    fields["gpus"] = tuple(_gpu(gpu, f"gpus[{n}].") for n, gpu in enumerate(fields["gpus"]))
    fields["problems"] = tuple(map(str, fields.get("problems", ())))
    return Machine(**fields)


def read_machine(path: PathLike) -> Machine:
    try:
        return from_json(json.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
        raise HatchTorchError(
            f"The Machine file {path} is malformed: {cause}\n"
            "Write a fresh one on the target with `hatch-torch detect --json`."
        ) from None

"""A forwarding package's wheel: a path to the real files, their commands, and the record."""

from __future__ import annotations

import os
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.wheel import WheelBuilder

from hatch_torch.base import files
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.python import running_python
from hatch_torch.deliver import forward_startup
from hatch_torch.deliver.forward import Forwarding
from hatch_torch.deliver.forward_store import site_in
from hatch_torch.environment.package import FORWARDED
from hatch_torch.model import record


class _Builder(WheelBuilder):
    def get_default_tag(self) -> str:
        """Its files are for one Python, so uv must not reuse it for another."""
        return f"cp{running_python().replace('.', '').rstrip('t')}-none-any"


def build(source: Path, forwarding: Forwarding, output: str) -> str:
    """Returns the wheel's name."""
    name, site = source.name, site_in(forwarding.store)
    if site is None:
        raise HatchTorchError(f"uv installed nothing into {forwarding.store}. Sync again.")
    config = files.read_toml(source / "pyproject.toml")
    (real,) = metadata.distributions(name=name, path=[str(site)])
    for table, group in (("scripts", "console_scripts"), ("gui-scripts", "gui_scripts")):
        config["project"][table] = {e.name: e.value for e in real.entry_points.select(group=group)}

    module = f"_torch_auto_{name.replace('-', '_')}"
    included = {
        f"{module}.py": files.read_text(forward_startup.__file__),
        f"{module}.pth": _path_file(name, module, site, forwarding),
    }
    extra = {Path(FORWARDED).name: _place_of(forwarding.store, forwarding.environment)}
    if name == "torch":
        extra[record.FILENAME] = forwarding.record.dumps()
    with tempfile.TemporaryDirectory() as scratch:
        target: dict[str, Any] = {"bypass-selection": True}
        for key, contents in (("force-include", included), ("extra-metadata", extra)):
            for file, text in contents.items():
                files.write(Path(scratch, file), text)
            target[key] = {str(Path(scratch, file)): file for file in contents}
        config["tool"]["hatch"] = {"build": {"targets": {"wheel": target}}}
        builder = _Builder(scratch, config=config)
        return os.path.basename(next(builder.build(directory=output, versions=["standard"])))


def _place_of(path: Path, start: Path) -> str:
    return str(path.relative_to(start) if path.is_relative_to(start) else path)


def _path_file(name: str, module: str, site: Path, forwarding: Forwarding) -> str:
    """A plain path is for the tools that read this file and do not run it, as type checkers do."""
    places = [str(site)]
    if site.is_relative_to(forwarding.environment):
        own_site = forwarding.environment / site.relative_to(forwarding.store)
        places.insert(0, os.path.relpath(site, own_site))
    plain = places[0] if places[0].isascii() else ""  # Python reads it in the locale's encoding
    arguments = ", ".join(map(ascii, [name, *places]))
    return f"{plain}\nimport {module}; {module}.activate({arguments})\n"

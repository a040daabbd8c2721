"""Which environment the user means."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.environment.environment import Environment, FoundAs
from hatch_torch.environment.installed_torch import find_torch

# conda puts python.exe at the top on Windows.
_INTERPRETERS = ("Scripts/python.exe", "python.exe") if os.name == "nt" else ("bin/python",)


def find_environment(python: str | None = None) -> Environment:
    """The one that `python` names: an interpreter, its name on PATH, or an environment's folder.

    With none named, our own if it has torch; or else the active one, or the nearest `.venv`;
    or else our own after all.
    """
    if python is not None:
        return replace(Environment.of(_named_interpreter(python)), found_as=FoundAs.NAMED)
    own = Environment.current()
    if _has_torch_of_its_own(own):
        return own
    for folder, found_as in _candidates(own):
        if own.is_at(folder):
            if own.is_temporary:  # uv marks its throwaway layer as the active one
                continue
            return own
        if interpreter := _interpreter_in(folder):
            return replace(Environment.of(interpreter), found_as=found_as)
    return own


def _has_torch_of_its_own(environment: Environment) -> bool:
    torch, beneath = find_torch(environment), environment.extends
    if torch and beneath:
        return not torch.folder.resolve().is_relative_to(beneath.resolve())
    return torch is not None


def _candidates(own: Environment) -> Iterator[tuple[Path, FoundAs]]:
    if own.extends:
        yield own.extends, FoundAs.EXTENDED
    if venv := os.environ.get("VIRTUAL_ENV"):
        yield Path(venv), FoundAs.ACTIVE
    conda = os.environ.get("CONDA_PREFIX")
    # Most installers of conda activate `base` in every shell, so that says little.
    only_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    if conda and not only_base:
        yield Path(conda), FoundAs.ACTIVE
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").is_file() and os.environ.get("UV_PROJECT_ENVIRONMENT"):
            yield folder / os.environ["UV_PROJECT_ENVIRONMENT"], FoundAs.NEAREST
        yield folder / ".venv", FoundAs.NEAREST
    if conda:
        yield Path(conda), FoundAs.ACTIVE


def _interpreter_in(folder: Path) -> str | None:
    """Links are not followed, since a venv's interpreter is one that leads out of it."""
    paths = (os.path.abspath(folder / name) for name in (*_INTERPRETERS, "bin/python3"))
    return next(filter(os.path.isfile, paths), None)


def _named_interpreter(python: str) -> str:
    path = os.path.expanduser(python)
    if os.path.isdir(path):
        if found := _interpreter_in(Path(path)) or _interpreter_in(Path(path, ".venv")):
            return found
        raise HatchTorchError(
            f"The folder {python} has no working {_INTERPRETERS[0]}. "
            "Name an interpreter, or an environment's folder such as .venv."
        )
    if found := path if os.path.isfile(path) else shutil.which(path):
        return os.path.abspath(found)
    raise HatchTorchError(
        f"There is no Python at {python!r}. "
        "Name an interpreter, or an environment's folder such as .venv."
    )

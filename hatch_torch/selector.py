"""The selector's build backend: hatchling, which committed selectors do not require themselves.

Each hook is a plain function, since pip looks for `build_editable` before it installs hatchling.
There is no `prepare_metadata_*`, since hatchling's would run no build hook.
"""

from __future__ import annotations

import os

from hatch_torch.base.errors import one_message
from hatch_torch.base.files import read_toml


def _build_wheel(directory: str, version: str) -> str:
    from hatchling.builders.wheel import WheelBuilder

    with one_message():
        config = read_toml(os.path.abspath("pyproject.toml"))  # hatchling's reader rejects a BOM
    hatch = config.setdefault("tool", {}).setdefault("hatch", {})
    hatch.setdefault("metadata", {})["allow-direct-references"] = True  # it is never published
    builder = WheelBuilder(os.getcwd(), config=config)
    return os.path.basename(next(builder.build(directory=directory, versions=[version])))


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return ["hatchling"]


get_requires_for_build_sdist = get_requires_for_build_wheel


def get_requires_for_build_editable(config_settings: object = None) -> list[str]:
    return ["hatchling", "editables"]


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    return _build_wheel(wheel_directory, "editable")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    return _build_wheel(wheel_directory, "standard")


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    from hatchling import build

    return build.build_sdist(sdist_directory)

"""The build backend of a shared lock's forwarding packages. Committed files name this module."""

from __future__ import annotations

from pathlib import Path

from hatch_torch.base import log
from hatch_torch.base.errors import one_message


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return ["hatchling"]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    # Not at the top, since hatchling is not there yet when the requirements are asked for.
    from hatch_torch.deliver import forward, forward_wheel

    log.configure()
    with one_message():
        forwarding = forward.forward(Path.cwd(), wheel_directory)
        return forward_wheel.build(Path.cwd(), forwarding, wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise SystemExit("hatch-torch: a forwarding package is never published.")

"""The selector's build backend: hatchling, with a shortcut for editable builds.

uv rebuilds the selector at every edit of the project. Its wheel holds only metadata, and loading
hatchling to write that would take as long as the rest of the sync. Each call here is a process of
its own, so nothing is imported before it is needed.
"""

import atexit
import gc


def _skip_collections() -> None:
    """The process ends with this call, so looking for garbage, now or at exit, only costs time."""
    gc.disable()
    atexit.register(gc.freeze)


def prepare_metadata_for_build_editable(
    metadata_directory: str, config_settings: object = None
) -> str:
    """With this, uv can go on to build the wheel alongside the project's own."""
    _skip_collections()
    from hatch_torch.deliver.bare_wheel import write_metadata

    return write_metadata(metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    _skip_collections()
    from hatch_torch.deliver.bare_wheel import write_wheel

    return write_wheel(wheel_directory)


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return ["hatchling"]


get_requires_for_build_sdist = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    from hatchling import build

    return build.build_wheel(wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    from hatchling import build

    return build.build_sdist(sdist_directory)

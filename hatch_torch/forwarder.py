"""The build backend of torch-auto/: its workspace member, and each forwarder.

uv starts a new process for each hook, so this module imports only what that hook needs.
"""

from __future__ import annotations

import os
from pathlib import Path

from hatch_torch.base.errors import HatchTorchError, one_message

_MEMBER_VERSION = "0+local"


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return []


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Tell a resolution the version. For the member, that is the moment to plan."""
    from hatch_torch.base import files, log

    log.configure()
    with one_message():
        source = Path.cwd()
        pyproject = files.read_toml(source / "pyproject.toml")
        project, release = (
            pyproject["project"],
            files.dig(pyproject, "tool", "hatch-torch", "release"),
        )
        if release is None:
            from hatch_torch.layouts.shared.replan import while_uv_resolves

            while_uv_resolves(source.parent)

    version = release or _MEMBER_VERSION
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {version}"]
    lines += [f"Requires-Dist: {line}" for line in project["dependencies"]]
    for extra, requirements in project.get("optional-dependencies", {}).items():
        lines += [f"Provides-Extra: {extra}", *(f"Requires-Dist: {r}" for r in requirements)]
    name = f"{project['name'].replace('-', '_')}-{version}.dist-info"
    os.mkdir(os.path.join(metadata_directory, name))
    Path(metadata_directory, name, "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    from hatch_torch.base import files, log
    from hatch_torch.project.shared_table import check_format

    log.configure()
    with one_message():
        # Format 2's forwarders had a version, and lack what the import below needs.
        if "version" in files.read_toml(Path("pyproject.toml"))["project"]:
            check_format(2)
        from hatch_torch.layouts.shared import forward

        return forward.build_wheel(Path.cwd(), wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with one_message():
        raise HatchTorchError("Nothing in torch-auto/ is ever published.")

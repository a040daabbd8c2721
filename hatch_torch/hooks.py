"""The two hatchling plugins."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from hatchling.plugin import hookimpl

from hatch_torch.base import log
from hatch_torch.base.errors import one_message
from hatch_torch.layouts.hook import hatchling_internals
from hatch_torch.model import record
from hatch_torch.project.folder import FOLDER
from hatch_torch.uv.build_kind import BuildKind, classify

if TYPE_CHECKING:
    from hatch_torch.layouts.hook.dispatch import Delivery


class TorchMetadataHook(MetadataHookInterface):
    """Holds the settings, and lets dependencies be both static and dynamic."""

    PLUGIN_NAME = "torch"

    def update(self, metadata: dict[str, Any]) -> None:
        with one_message():
            if self.config:
                from hatch_torch.project.settings import from_table

                from_table(self.config)
            hatchling_internals.allow_appending(sys._getframe(1))


class TorchBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    """Appends the pins and the record. Only a build hook can tell an install from a release."""

    PLUGIN_NAME = "torch"
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        log.configure()
        kind = classify(self.target_name, version, self.root, self.directory)
        with one_message():
            # Both may describe the builder's hardware.
            hatchling_internals.leave_out(self.build_config, FOLDER, "uv.lock")
            delivery = None if kind is BuildKind.RELEASE else _deliver(Path(self.root), kind)
            if self.target_name == "sdist":
                self._publish_without_us(build_data["force_include"])
        if delivery is None:
            return
        from hatch_torch.layouts.hook.pins import FOR_GROUPS

        if any(FOR_GROUPS in line for line in delivery.requirements):
            hatchling_internals.add_extra(self.metadata, FOR_GROUPS)
        hatchling_internals.drop_bounds(self.metadata, delivery.kept)
        rest = hatchling_internals.put_first(self.metadata, delivery.requirements)
        build_data["dependencies"].extend(rest)

        path = self._write(record.FILENAME, delivery.record.dumps().encode())
        build_data["extra_metadata"][path] = record.FILENAME
        for warning in delivery.record.warnings:
            self.app.display_warning(f"hatch-torch: {warning}")

    def _publish_without_us(self, force_include: dict[str, str]) -> None:
        from hatch_torch.adopt.published import without_hatch_torch

        for name, content in without_hatch_torch(Path(self.root)).items():
            hatchling_internals.leave_out(self.build_config, os.path.normpath(name))
            force_include.pop(os.path.join(self.root, name), None)
            if content:
                force_include[self._write(name, content)] = name

    def _write(self, name: str, content: bytes) -> str:
        """Write a file for the artifact, and return its path. It lasts until the build ends."""
        self._scratch = self._scratch or tempfile.TemporaryDirectory()
        path = Path(self._scratch.name, name)
        path.write_bytes(content)
        return str(path)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()


def _deliver(root: Path, kind: BuildKind) -> Delivery | None:
    # Not at the top, since the process that only asks for build requirements loads this too.
    from hatch_torch.project.layout import Layout
    from hatch_torch.project.project import Project
    from hatch_torch.uv.arguments import UvArguments

    project = Project(root)
    arguments = None if kind is BuildKind.OTHER_INSTALL else UvArguments.of_this_build()
    for_a_lock = arguments is not None and (
        arguments.uses_the_lock if arguments.subcommand else kind is BuildKind.UV_EDITABLE
    )
    if for_a_lock and project.layout is Layout.SHARED_LOCK:
        return None  # the lock has torch

    from hatch_torch.layouts.hook.dispatch import deliver

    return deliver(project, kind, arguments, for_a_lock=for_a_lock)


@hookimpl
def hatch_register_metadata_hook() -> type[TorchMetadataHook]:
    return TorchMetadataHook


@hookimpl
def hatch_register_build_hook() -> type[TorchBuildHook]:
    return TorchBuildHook

"""Keeping torch and its companions within `exclude-newer`.

An installer applies no date to a URL, which is how it is given torch. So it is asked for the newest
release that it would take by name, and that covers each form and level of the setting.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.version import Version

from hatch_torch.base import processes
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.log import redacted
from hatch_torch.model.needs import Need
from hatch_torch.project.installer_settings import InstallerSettings
from hatch_torch.project.requirements_file import write_lines

_SECONDS = 300


class Cutoff:
    def __init__(
        self,
        installer: InstallerSettings,
        interpreter: str,
        *,
        offline: bool,
        option_lines: Sequence[str] = (),
    ) -> None:
        """`option_lines` are those of a requirements file, which may name the index."""
        self.installer, self.interpreter = installer, interpreter
        self.offline, self.option_lines = offline, option_lines
        self._newest: dict[str, Version] = {}

    def limits(self, names: Iterable[str]) -> list[Need]:
        """Return an upper bound for each name, or none if the user has set no date."""
        if not self.installer.has_cutoff:
            return []
        return [Need(name, f"<={self._newest_release(name)}", installs=False) for name in names]

    def _newest_release(self, name: str) -> Version:
        if name not in self._newest:
            with tempfile.TemporaryDirectory() as folder:
                file = write_lines(Path(folder, "requirements.in"), [*self.option_lines, name])
                uv = self.installer.uv
                found = self._ask_uv(uv, name, file) if uv else self._ask_pip(name, file)
            if not found:
                raise _unknown(name, "The installer's settings leave that package out.")
            self._newest[name] = max(Version(Version(version).public) for version in found)
        return self._newest[name]

    def _ask_uv(self, uv: str, name: str, file: str) -> list[str]:
        # With --universal, the answer holds for a platform other than this one.
        options = ["--universal", "--no-deps", "--python", self.interpreter]
        output = self._run(name, [uv, "pip", "compile", *options, *self.installer.options, file])
        return re.findall(rf"(?m)^{name}==([^\s;]+)", output)

    def _ask_pip(self, name: str, file: str) -> list[str]:
        options = ["--dry-run", "--no-deps", "--quiet", "--ignore-installed", "--report", "-"]
        output = self._run(name, [self.interpreter, "-m", "pip", "install", *options, "-r", file])
        return [report["metadata"]["version"] for report in json.loads(output)["install"]]

    def _run(self, name: str, command: list[str]) -> str:
        variables = self.installer.child_variables(offline=self.offline) | {"NO_COLOR": "1"}
        result = processes.capture(command, env=variables, seconds=_SECONDS)
        if result.returncode:
            raise _unknown(name, redacted(result.stderr.strip()))
        return result.stdout


def _unknown(name: str, why: str) -> HatchTorchError:
    return HatchTorchError(
        f"The default index names no {name} from before your `exclude-newer` date. Move the date, "
        f"or lift it for this run.\n{why}"
    )

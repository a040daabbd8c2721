"""Files that get loaded in place of torch's own: Python modules, and shared libraries."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path

from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.findings import Advice, Finding
from hatch_torch.verifier.trial import Step

_BUNDLED = ("torch/lib", "nvidia/*/lib", "_rocm_sdk_*/lib")
_HARMLESS = ("libgomp",)  # on every system, and made to be swapped


def modules(facts: Facts) -> Finding | None:
    """A script in this folder would import these, though verify-torch itself does not."""
    step = facts.steps.get("torch", Step())
    genuine = {**facts.environment.origins, **(step.value or {}).get("modules", {})}
    genuine["torch"] = str(facts.torch.folder / "__init__.py") if facts.torch else os.devnull
    for entry, source in _modules_ahead_of_the_environment():
        name = entry.name.removesuffix(".py")
        replaces_one = genuine.get(name) and source.resolve() != Path(genuine[name]).resolve()
        broke_the_import = name in sys.stdlib_module_names and str(source) in (step.error or "")
        if replaces_one or broke_the_import:
            detail = f"{entry} is imported in place of the real {name}."
            advice = Advice(f"Rename {entry.name}, or run from another folder.")
            return Finding("import", "fail", detail, advice)
    return None


def _modules_ahead_of_the_environment() -> Iterator[tuple[Path, Path]]:
    """Each module or package in this folder or on PYTHONPATH, and the file that it runs."""
    folders = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for folder in filter(os.path.isdir, folders):
        for entry in sorted(Path(os.path.abspath(folder)).iterdir()):
            source = entry if entry.suffix == ".py" else entry / "__init__.py"
            if os.path.isfile(source):
                yield entry, source


def libraries(facts: Facts) -> dict[str, list[str]]:
    """For each folder on LD_LIBRARY_PATH, the libraries that torch also brings."""
    folders = list(filter(os.path.isdir, facts.system.env.get("LD_LIBRARY_PATH", "").split(":")))
    if not folders or not facts.torch or facts.torch.vendor:
        return {}
    site = escape(os.path.dirname(facts.torch.folder))
    bundled = {
        os.path.basename(path): os.path.realpath(path)
        for pattern in _BUNDLED
        for path in glob(f"{site}/{pattern}/lib*.so*")
        if not os.path.basename(path).startswith(_HARMLESS)
    }
    found = {
        folder: [
            name
            for name, path in sorted(bundled.items())
            if os.path.exists(twin := os.path.join(folder, name)) and os.path.realpath(twin) != path
        ]
        for folder in folders
    }
    return {folder: names for folder, names in found.items() if names}

"""Files that get loaded in place of torch's own: Python modules, and shared libraries."""

from __future__ import annotations

import os
import sys
from glob import escape, glob

from hatch_torch.catalog import COMPANIONS
from hatch_torch.results import Check
from hatch_torch.verifier.facts import Facts
from hatch_torch.verifier.installed import importable
from hatch_torch.verifier.trial import Step

_BUNDLED = ("torch/lib", "nvidia/*/lib", "_rocm_sdk_*/lib")
_HARMLESS = ("libgomp",)  # on every system, and made to be swapped


def modules(facts: Facts) -> Check | None:
    """A script in this folder would import these, though verify-torch itself does not."""
    loaded = (facts.steps.get("torch", Step()).value or {}).get("modules", {})
    companions = {name: importable(name) for name in COMPANIONS}
    genuine = {name: path for name, path in {**companions, **loaded}.items() if path}
    genuine["torch"] = os.path.join(
        facts.torch.folder if facts.torch else os.devnull, "__init__.py"
    )
    folders = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for folder in map(os.path.abspath, filter(os.path.isdir, folders)):
        for entry in sorted(os.listdir(folder)):
            name = entry.removesuffix(".py")
            path = os.path.join(folder, entry, *["__init__.py"] * (name == entry))
            if not os.path.isfile(path):
                continue
            if name in genuine and os.path.realpath(path) != os.path.realpath(genuine[name]):
                return _shadow(folder, entry)
            broke = facts.steps.get("torch", Step()).error or ""
            if name in sys.stdlib_module_names and path in broke:
                return _shadow(folder, entry)
    return None


def _shadow(folder: str, entry: str) -> Check:
    name = entry.removesuffix(".py")
    detail = f"{os.path.join(folder, entry)} is imported in place of the real {name}."
    return Check("import", "fail", detail, f"Rename {entry}, or run from another folder.")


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

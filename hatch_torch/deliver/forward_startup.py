"""Puts a forwarded package on the path. Each forwarding wheel has a copy, which a .pth file runs.

It runs at every start of Python, so it imports nothing that is not loaded by then.
"""

import os
import site
import sys


class _Missing:
    """The last finder. Without it, `import torch` would only say that there is no such module."""

    def __init__(self, name: str) -> None:
        self.module = name.replace("-", "_")

    def find_spec(self, module: str, *_: object) -> None:
        if module == self.module:
            raise ModuleNotFoundError(
                f"The files of {module} are gone from this environment. Run `hatch-torch sync`.",
                name=module,
            )


def activate(name: str, *places: str) -> None:
    """Use the first of `places` that exists. A relative one lets the environment be moved."""
    own = os.path.dirname(os.path.abspath(__file__))
    folders = (os.path.normpath(os.path.join(own, place)) for place in places)
    store = next(filter(os.path.isdir, folders), None)
    sys.meta_path.append(_Missing(name))
    if store is None:
        return
    # Ahead of the environment's own folder, so that the real package's metadata is found first.
    sys.path[:] = [entry for entry in sys.path if entry != store]
    sys.path.insert(sys.path.index(own) if own in sys.path else len(sys.path), store)
    site.addsitedir(store)
    libraries = os.path.join(store, os.pardir, os.pardir, "Library", "bin")
    if sys.platform == "win32" and os.path.isdir(
        libraries
    ):  # torch looks only in the environment's
        os.add_dll_directory(os.path.normpath(libraries))

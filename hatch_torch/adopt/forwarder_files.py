"""The pyproject.toml of a forwarding package."""

from __future__ import annotations

from hatch_torch.adopt.editor import render
from hatch_torch.deliver.forward_store import ENVIRONMENT_VARIABLE, WATCHED
from hatch_torch.project import folder, forwarders
from hatch_torch.project.settings import VARIABLES
from hatch_torch.resolve.graph.declared import parse_lines
from hatch_torch.resolve.team_routes import Forwarded

_ROOT = "../../"


def _cache_keys() -> list[list[dict[str, str]]]:
    """uv keeps a built wheel until one of these changes. The wheel is void without its store."""
    in_the_project = ["uv.lock", ".venv/pyvenv.cfg", f"{folder.FOLDER}/{WATCHED}"]
    # /etc/hosts is new in each container, whose environment is too, though uv's cache is not.
    names = ["pyproject.toml", "../torch/pyproject.toml", "/etc/hosts"]
    names += [_ROOT + name for name in in_the_project]
    return [
        [*({"file": name} for name in names), {"dir": f"{_ROOT}.venv"}],
        folder.cache_keys(_ROOT),
        [{"env": name} for name in (*VARIABLES, ENVIRONMENT_VARIABLE)],
    ]


def pyproject(name: str, forwarded: Forwarded, ourselves: str) -> str:
    by_extra: dict[str | None, list[str]] = {}
    for text, line in zip(forwarded.requires, parse_lines(forwarded.requires), strict=True):
        by_extra.setdefault(line.scope, []).append(text)
    project: dict[str, object] = {
        "name": name,
        "version": str(forwarded.version),
        "dependencies": by_extra.pop(None, []),
    }
    if by_extra:
        project["optional-dependencies"] = by_extra
    build = {"requires": [ourselves], "build-backend": forwarders.BACKEND}
    lines = [
        f"# Written by hatch-torch. Building it installs this machine's {name} from uv.lock.",
        f"project = {render(project)}",
        f"build-system = {render(build)}",
        "tool.uv.cache-keys = [",
        *(f"    {', '.join(map(render, row))}," for row in _cache_keys()),
        "]",
    ]
    return "\n".join(lines) + "\n"

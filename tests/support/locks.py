"""Projects with the hook, for the unit tier."""

from pathlib import Path

import tomlkit

from hatch_torch.project.checkout import Checkout
from hatch_torch.project.project import Project


def write_project(dependencies, extras=None, python=">=3.12,<3.14", **settings):
    project = {"name": "demo", "requires-python": python, "dependencies": dependencies}
    project["optional-dependencies"] = extras or {}
    hooks = {"metadata": {"hooks": {"torch": settings}}}
    Path("pyproject.toml").write_text(tomlkit.dumps({"project": project, "tool": {"hatch": hooks}}))


def checkout():
    project = Project(Path.cwd())
    return Checkout(project, project.settings())

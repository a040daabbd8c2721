"""Projects and their locks for the unit tier, written here and not by uv."""

from pathlib import Path

import tomlkit

from hatch_torch.model.markers import NEVER
from hatch_torch.model.routes import segments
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


def write_lock(plan, pythons, index, **versions):
    """As uv would lock a plan, given the version that each of its packages ends up with."""
    entries = []
    for marker, route in segments(plan.routes, pythons):
        marker = marker.replace("python_version", "python_full_version")
        for package in route:
            entry = {"name": package.name, "specifier": package.spec}
            if package.index:
                entry["index"] = package.index.stored
            entries.append({**entry, "marker": f"{marker} and {NEVER}"})
            if package.hardware_spec is not None:
                hardware = f"{marker} and extra == 'hardware'"
                entries.append({**entry, "specifier": package.hardware_spec, "marker": hardware})
            if package.installs_with_torch:
                entries.append({**entry, "marker": f"{marker} and extra == 'torch'"})
    packages = [
        {"name": "demo", "dependencies": [{"name": name} for name in versions]},
        {
            "name": "hatch-torch-backend",
            "version": plan.version,
            "metadata": {"requires-dist": entries},
        },
    ]
    for name, version in versions.items():
        backend = version.partition("+")[2]
        files = [d for d in index.pages[backend] if (d.name, d.version) == (name, version)]
        source = {"registry": f"{index.url}/{backend}"}
        wheels = [{"url": f"{index.url}/files/{backend}/{file.filename}"} for file in files]
        packages.append({"name": name, "version": version, "source": source, "wheels": wheels})
    Path("uv.lock").write_text(tomlkit.dumps({"package": packages}))

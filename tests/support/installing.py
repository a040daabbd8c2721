"""Steps that the tests of `install` and `--fix` share."""

import hashlib
import json

from support.sandbox import PYTHON
from support.wheels import StandIn

SITE = f".venv/lib/python{PYTHON}/site-packages"


def install(box, *arguments, **options):
    box.venv()
    return box.ht("install", "--no-verify", *arguments, **options)


def planned(box, *arguments, **options):
    return json.loads(install(box, "--dry-run", "--json", *arguments, **options).stdout)


def fix(box, *arguments, **options):
    """Run `--fix` by a hatch-torch that is installed elsewhere. A stand-in cannot compute."""
    command = box.tool / "bin" / "verify-torch"
    return box.run(command, "--static", "--fix", "--yes", *arguments, **options)


def put(box, *dists):
    """Install stand-ins as someone else would have."""
    wheels = [box.write(f"wheels/{dist.filename}", dist.content) for dist in dists]
    box.uv_pip("install", "--no-deps", *wheels)


def without_uv(box):
    box.uv_pip("install", "pip")
    box.env["PATH"] = "/usr/bin:/bin"
    return box


def torch_like(version, **values):
    """Make a torch for any platform. `values` go into its version.py."""
    lines = "".join(f"{k} = {v!r}\n" for k, v in {"__version__": version, **values}.items())
    return StandIn("torch", version, files={"torch/__init__.py": lines, "torch/version.py": lines})


def find(dists, name, version=None):
    """Return the wheel that this Python on x86_64 Linux would take from a page."""
    ours = (
        f"cp{PYTHON.replace('.', '')}-manylinux_2_28_x86_64",
        "none-manylinux_2_28_x86_64",
        "any",
    )
    named = (dist for dist in dists if dist.name == name and version in (None, dist.version))
    return next(dist for dist in named if dist.tag.endswith(ours))


def hashed(dist, requirement=None):
    """Return a line of a requirements file, with the wheel's hash."""
    requirement = requirement or f"{dist.name}=={dist.version}"
    return f"{requirement} --hash=sha256:{hashlib.sha256(dist.content).hexdigest()}\n"

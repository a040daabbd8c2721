"""The real tools that the recipes are for, fetched once and kept under .work/."""

import subprocess
import sys

from support import conda, tools
from support.sandbox import PYTHON
from support.wheels import RealWheel, StandIn

COMMANDS = ("hatch", "jupyter-execute", "nox", "pip-audit", "poetry", "tox")
_PACKAGES = (
    *("hatch==1.18.2", "nbclient==0.11.0", "nox==2026.12.24", "pip-audit==2.10.1"),
    *("poetry==2.5.4", "tox==4.71.1", "tox-uv==1.40.1"),
)
_FOR_HATCH_TEST = (
    *("coverage[toml]", "coverage-enable-subprocess", "pytest-mock", "pytest-randomly<4"),
    *("pytest-rerunfailures<15", "pytest-xdist[psutil]"),
)


def scripts():
    """The folder that has each of COMMANDS."""

    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
        venv = ["venv", "--relocatable", "--clear", "--python", sys.executable, folder]
        subprocess.run([*uv, *venv], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)

    packages = [*_PACKAGES, *tools.as_installed("uv")]
    return tools.made_once("other-tools", packages, install) / "bin"


def wheels():
    """What the recipes install in a project, for the stand-in default index to serve."""
    real = tools.download("recipes", "pytest", "ipykernel==7.4.0", *_FOR_HATCH_TEST)
    # A lock covers the platforms that need these, and nothing installs them here.
    elsewhere = [StandIn(name, "9.0") for name in ("appnope", "cffi", "colorama")]
    return [*map(RealWheel, real), *elsewhere]


def from_conda_forge(*packages):
    """A conda environment with those packages."""

    def create(folder):
        conda.create(folder / "env", "linux-64", *packages)

    return tools.made_once("conda", packages, create) / "env"


def conda_python():
    return from_conda_forge(f"python={PYTHON}")

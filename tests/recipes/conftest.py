import os

import pytest

from support import other_tools, strangers, world
from support.server import Index

# Each run of the project's tests adds the torch that it imported to a file.
A_TEST = """\
import torch


def test_torch():
    with open("tested.txt", "a") as file:
        print(torch.__version__, file=file)
"""


@pytest.fixture(scope="package")
def default_index(build_tools):
    dists = [*build_tools, *world.default_page(), *strangers.strangers_packages()]
    dists = {dist.filename: dist for dist in [*other_tools.wheels(), *dists]}
    index = Index({"simple": dists.values()}, missing=404)
    yield index
    index.close()


@pytest.fixture(scope="package")
def index():
    """One for the tier, since a lock names its port. Leave its pages as they are."""
    index = Index(world.torch_pages())
    yield index
    index.close()


@pytest.fixture
def box(box, tmp_path, tmp_path_factory):
    """A GTX 1080, which the default index's torch does not run on, with the tools on PATH."""
    commands = tmp_path / "bin"
    commands.mkdir()
    for name in other_tools.COMMANDS:
        (commands / name).symlink_to(other_tools.scripts() / name)
    for name in ("hatch-torch", "verify-torch"):
        (commands / name).symlink_to(box.tool / "bin" / name)
    shared = tmp_path_factory.getbasetemp()
    box.env |= {
        "PATH": f"{commands}{os.pathsep}{box.env['PATH']}",
        "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
        "VIRTUALENV_OVERRIDE_APP_DATA": str(shared / "virtualenv"),
    }
    # hatch runs `uv pip install`, which would take this for the environment to install in.
    del box.env["UV_PYTHON"]
    box.write("tests/test_torch.py", A_TEST)
    return box.on("gtx1080")


@pytest.fixture(scope="package")
def adopted_files():
    return {}


@pytest.fixture
def locked(box, adopted_files):
    """A project with a shared lock and no hook, so that only the lock can give the right torch."""
    if not adopted_files:
        box.project(more='[dependency-groups]\ndev = ["pytest"]\n', init=["--no-hook"]).uv("lock")
        adopted_files.update(box.files())
    for name, content in adopted_files.items():
        box.write(name, content)
    return box


@pytest.fixture
def hooked(box):
    return box.project(init=["--hook-only"])

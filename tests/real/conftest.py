import shutil

import pytest

from support import tools
from support.site import Site


@pytest.fixture
def site(box, real_wheels):
    """The sandbox's .venv, with real CPU torch and nothing of ours."""
    site = Site(box.root / ".venv").link(tools.cpu_packages())
    yield site
    shutil.rmtree(site.prefix)

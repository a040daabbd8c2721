import os

import pytest

from support import tools

# What lets uv reach the default index from here.
NETWORK = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "UV_DEFAULT_INDEX")
OUTER = {name: os.environ.get(name) for name in NETWORK}


@pytest.fixture
def real(box):
    """The default index is the real one, as of a fixed day. torch's is still the stand-in."""
    box.env = {name: value for name, value in {**box.env, **OUTER}.items() if value}
    box.env["UV_CACHE_DIR"] = str(tools.WORK / "pypi-cache")
    box.env["UV_EXCLUDE_NEWER"] = "2026-12-26T00:00:00Z"
    del box.env["UV_HTTP_RETRIES"]
    box.index.upload_time = "2026-01-01T00:00:00Z"
    return box

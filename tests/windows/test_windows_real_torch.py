"""The README's first command, with the real PyPI and its torch for Windows."""

import json
import os
import shutil

import pytest

from support import tools, wine

# What lets uv and pip reach the default index from here.
NETWORK = ("HTTPS_PROXY", "https_proxy", "UV_DEFAULT_INDEX", "PIP_INDEX_URL")
CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT")
OUTER = {name: os.environ.get(name) for name in (*NETWORK, *CERTIFICATES)}


@pytest.fixture
def online(windows):
    windows.env.update(OUTER, HATCH_TORCH_INDEX="pypi", UV_EXCLUDE_NEWER="2026-12-26T00:00:00Z")
    windows.env.update(UV_PYTHON=None, UV_HTTP_RETRIES=None, PIP_RETRIES=None)
    folder = windows.root
    windows.env["UV_CACHE_DIR"] = folder / "cache"
    yield windows
    shutil.rmtree(folder)


def test_the_example(online):
    online.with_adapters(wine.HYPER_V)
    script = tools.ROOT / "examples" / "run.py"
    output = online.run(wine.PYTHON_EXE, script, "--folder", "work").stdout
    assert "+cpu learned y = 3.00x + 1.00" in output
    assert "+cpu works on the CPU." in output

    online.root /= "work/line-fit"
    build = online.with_adapters(wine.RTX_3090).verify("--static", status=1)["build"]
    assert "is a CPU build, which cannot use GeForce RTX 3090" in build["detail"]
    (store,) = online.root.glob(".venv/torch-auto/torch-*/Lib/site-packages")
    found = json.loads(online.ht("inspect", "--json", store).stdout)
    assert found["sass"] == []

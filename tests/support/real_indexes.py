"""Indexes of real packages: the default one, or loopback ones that serve real CPU torch."""

import os

from support import tools
from support.server import Index

# What lets uv reach the default index from here.
NETWORK = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "UV_DEFAULT_INDEX")
OUTER = {name: os.environ.get(name) for name in NETWORK}
# `serve_real_torch` has wheels for this platform and this Python alone.
ONLY_HERE = """[tool.uv]
environments = ["sys_platform == 'linux' and platform_machine == 'x86_64'"]
"""


def use_the_real_default_index(box):
    """As of a fixed day. torch's index is still the stand-in."""
    box.env = {name: value for name, value in {**box.env, **OUTER}.items() if value}
    box.env["UV_CACHE_DIR"] = str(tools.WORK / "pypi-cache")
    box.env["UV_EXCLUDE_NEWER"] = "2026-12-26T00:00:00Z"
    del box.env["UV_HTTP_RETRIES"]
    box.index.upload_time = "2026-01-01T00:00:00Z"
    return box


def serve_real_torch(box, real_wheels, build_tools):
    """Point a sandbox at them. Returns them, to be closed."""
    torch, *others = real_wheels
    others = {wheel.name: wheel for wheel in (*others, *build_tools)}
    box.index = Index({"cpu": [torch]})
    box.default = Index({"simple": list(others.values())}, missing=404)
    default = f"{box.default.url}/simple"
    box.env.update(HATCH_TORCH_INDEX=box.index.url, UV_DEFAULT_INDEX=default, PIP_INDEX_URL=default)
    return box.index, box.default

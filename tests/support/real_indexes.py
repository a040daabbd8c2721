"""Loopback indexes that serve real CPU torch, and what it needs."""

from support.server import Index


def serve_real_torch(box, real_wheels, build_tools):
    """Point a sandbox at them. Returns them, to be closed."""
    torch, *others = real_wheels
    others = {wheel.name: wheel for wheel in (*others, *build_tools)}
    box.index = Index({"cpu": [torch]})
    box.default = Index({"simple": list(others.values())}, missing=404)
    default = f"{box.default.url}/simple"
    box.env.update(HATCH_TORCH_INDEX=box.index.url, UV_DEFAULT_INDEX=default, PIP_INDEX_URL=default)
    return box.index, box.default

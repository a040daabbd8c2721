"""A wheel whose local version names the torch that it was built for."""

import pytest

from support.extensions import compiled


@pytest.mark.old_torch
@pytest.mark.parametrize("local", ["cu12torch2.6cxx11abiFALSE", "cu124.torch2.6.0"])
def test_torch_follows_the_wheel(box, local):
    wheel = compiled("kernels", f"1.0+{local}", "torch")
    path = box.root / wheel.filename
    path.write_bytes(wheel.content)
    box.uv("venv")
    box.on("rtx3090").ht("install", path.as_uri(), "--no-verify")
    assert box.torch == "2.6.0+cu124"

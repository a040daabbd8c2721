"""A project that was written before UV_TORCH_BACKEND counted."""

import pytest

from support.released import RELEASED, restore


@pytest.mark.parametrize("layout", ["hook", "selector"])
def test_init_adds_the_key_and_remove_still_restores(box, layout):
    restore(box, layout)
    lock = box.read("uv.lock")
    box.ht("init", "--offline")
    written = box.read(
        "torch-selector/pyproject.toml" if layout == "selector" else "pyproject.toml"
    )
    assert '{ env = "UV_TORCH_BACKEND" }' in written
    assert box.read("uv.lock") == lock
    box.ht("remove")
    assert box.read() == (RELEASED / "before-init.toml").read_text()

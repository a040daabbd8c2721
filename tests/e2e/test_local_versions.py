"""A wheel whose local version names the torch that it was built for."""

import json

import pytest

from support.extensions import compiled
from support.layouts import both_layouts


@pytest.mark.old_torch
@pytest.mark.parametrize("local", ["cu12torch2.6cxx11abiFALSE", "cu124.torch2.6.0"])
def test_torch_follows_the_wheel(box, local):
    wheel = compiled("kernels", f"1.0+{local}", "torch")
    path = box.root / wheel.filename
    path.write_bytes(wheel.content)
    box.uv("venv")
    box.on("rtx3090").ht("install", path.as_uri(), "--no-verify")
    assert box.torch == "2.6.0+cu124"


@pytest.mark.parametrize(("machine", "build"), [("rtx3090", "cu126"), ("rtx5090", "cu130")])
def test_a_pinned_build_is_kept_if_it_runs(box, machine, build):
    box.uv("venv")
    box.on(machine).ht("install", "torch==2.12.1+cu126", "--no-verify")
    assert box.torch == f"2.12.1+{build}"


@both_layouts
def test_a_projects_pinned_build_is_kept_where_it_runs(box, init):
    """Unpinned, an RTX 3090 gets CUDA 13."""
    box.on("rtx3090").project(["torch==2.12.1+cu126"], init=None)
    assert json.loads(box.ht("explain", "--json").stdout)["backend"] == "cu126"
    box.ht("init", *init)
    box.uv("sync")
    assert box.torch == "2.12.1+cu126"
    mate = box.commit().clone("mate").on("rtx5090")
    mate.uv("sync")
    assert mate.torch.startswith("2.12.1+cu13")
    user = box.clone("user")
    user.pip("install", ".")
    assert user.torch == "2.12.1+cu126"

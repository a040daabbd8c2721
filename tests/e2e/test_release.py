"""Releases hold the author's own requirements, and nothing of the builder's hardware."""

import shutil
import sys
import tarfile
import zipfile

import pytest

from support.sandbox import BIN, HOOK_ONLY

BUILDERS = {
    "uv build": ["uv", "build"],
    "uv build --wheel": ["uv", "build", "--wheel"],
    "python -m build": [sys.executable, "-m", "build"],
    "python -m build --wheel": [sys.executable, "-m", "build", "--wheel"],
    "uv run python -m build": ["uv", "run", "--no-project", sys.executable, "-m", "build", "-w"],
    "hatch build": [BIN / "hatch", "build"],
}


def artifacts(box):
    found = {path.name: path.read_bytes() for path in box.root.glob("dist/demo*")}
    shutil.rmtree(box.root / "dist")
    return found


def requirements(metadata):
    return [line for line in metadata.decode().splitlines() if line.startswith("Requires-Dist")]


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_release_is_neutral_and_the_same_from_any_machine(box, builder):
    box.on("gtx1080").project(["torch>=2.4", "six"], init=HOOK_ONLY)
    fresh = box.commit().clone("another place")
    box.uv("sync")
    if builder == "hatch build":  # its own uv would install into that Python
        del box.env["UV_PYTHON"], fresh.env["UV_PYTHON"]
    box.index.forget()
    box.run(*BUILDERS[builder])
    assert box.index.requests == []
    for path in box.root.glob("dist/demo*"):
        if path.suffix == ".whl":
            archive = zipfile.ZipFile(path)
            names, metadata = archive.namelist(), archive.read("demo-1.0.dist-info/METADATA")
        else:
            with tarfile.open(path) as archive:
                names = archive.getnames()
                metadata = archive.extractfile("demo-1.0/PKG-INFO").read()
        assert requirements(metadata) == ["Requires-Dist: six", "Requires-Dist: torch>=2.4"]
        assert not [name for name in names if "torch" in name or "uv.lock" in name]
    # A probe of this file would fail.
    fresh.run(
        *BUILDERS[builder], HATCH_TORCH_MACHINE="absent.json", HOME=box.elsewhere("home2").root
    )
    ours = artifacts(box)
    assert ours == artifacts(fresh) != {}


def test_pip_wheel_is_neutral_with_backend_none(box):
    box.project(init=HOOK_ONLY).pip(
        "wheel", "--no-deps", "-w", "dist", ".", HATCH_TORCH_BACKEND="none"
    )
    with zipfile.ZipFile(next(box.root.glob("dist/*.whl"))) as wheel:
        assert requirements(wheel.read("demo-1.0.dist-info/METADATA")) == [
            "Requires-Dist: torch>=2.4"
        ]


@pytest.mark.main_job
@pytest.mark.parametrize("layout", [HOOK_ONLY, ["--offline"]])
def test_an_sdist_is_as_its_author_wrote_it_and_builds_with_hatchling_alone(box, layout):
    box.on("gtx1080").project(init=None).write(
        "hatch.toml", "[envs.default]\nscripts.hi = 'true'\n"
    )
    before = box.files()
    box.ht("init", *layout)
    box.uv("build", "--sdist")
    with tarfile.open(box.root / "dist/demo-1.0.tar.gz") as archive:
        inside = {m.name.partition("/")[2]: archive.extractfile(m).read() for m in archive}
    del inside["PKG-INFO"]
    assert {name: text.split() for name, text in inside.items()} == {
        name: text.split() for name, text in before.items()
    }
    box.uv_pip("install", "hatchling")
    box.uv_pip("install", "--no-build-isolation", "dist/demo-1.0.tar.gz")
    assert "+" not in box.torch
    assert "hatch-torch" not in box.installed

"""`verify-torch --fix` on Windows, where a running program cannot be removed."""

import re
import shutil

from support import tools, wine

FIX = ("--static", "--fix", "--yes")


def test_it_repairs_the_project_that_it_runs_from(windows):
    """uv would install a hatch-torch from a folder again, once that folder has been touched."""
    source = windows.root.with_name("source")
    shutil.copytree(tools.ROOT / "hatch_torch", source / "hatch_torch")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(tools.ROOT / name, source)
    windows.project(init=["--hook-only", "--offline"])
    ours = f"hatch-torch @ file:///Z:{source.as_uri().removeprefix('file://')}"
    windows.write("pyproject.toml", re.sub(r'hatch-torch @ [^"\s]+', ours, windows.read()))
    windows.uv("sync")
    before = windows.installed
    windows.uv_pip("install", "torch==2.10.0")
    (source / "pyproject.toml").touch()
    result = windows.run(windows.script("verify-torch"), *FIX)
    assert "something has replaced it" in result.stderr
    assert windows.installed == before
    assert not wine.OF_UNIX.search(result.output)


def test_it_replaces_the_forwarder_that_owns_its_program(windows):
    windows.project(["torch<2.15"], backend="").with_adapters(wine.HYPER_V).uv("sync")
    assert windows.torch == "2.14.1+cpu"
    result = windows.with_adapters(wine.RTX_3090).run(windows.script("verify-torch"), *FIX)
    assert windows.torch == "2.14.1+cu126", result.output
    assert windows.verify("--static")["build"]["status"] == "pass"


def test_another_environment_by_its_folder(windows):
    windows.uv_pip("install", "torch==2.10.0")
    result = windows.run("verify-torch", "--python", ".venv", *FIX)
    assert "cannot use GeForce RTX 3090" in result.stderr
    assert windows.torch.startswith("2.10.0+cu12")

"""`inspect` and the catalog's refresh, on torch's real wheels."""

import json
import sys
from pathlib import Path

import pytest

from hatch_torch.catalog import tables
from hatch_torch.maintain import refresh
from support import tools
from support.catalog import catalog_without


@pytest.mark.cuda_wheel
def test_inspect_on_the_real_cuda_wheel(box, cuda_wheel):
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    command = [box.tool / "bin" / "hatch-torch", "inspect", "--json", cuda_wheel]
    result = box.run(sys.executable, "-c", script, *command)
    found = json.loads(result.stdout)
    assert (found["sass"], found["ptx"]) == ([75, 80, 86, 90, 100, 120], [])
    assert int(result.stderr) < 200_000


def test_inspect_on_the_real_cpu_wheel(cli, cpu_wheel):
    assert "CPU build" in cli("inspect", cpu_wheel)[1].out
    assert json.loads(cli("inspect", "--json", cpu_wheel)[1].out)["sass"] == []


@pytest.mark.parametrize(
    ("requirement", "platform", "needed", "api", "cuda", "sass"),
    [
        (
            "xformers==0.0.35",
            "manylinux_2_28_x86_64",
            "libcudart.so.12",
            "stable",
            [12],
            [75, 80, 90],
        ),
        ("xformers==0.0.35", "win_amd64", "cudart64_12.dll", "stable", [12], [75, 80, 90]),
        ("torchvision==0.28.0", "macosx_14_0_arm64", "libc10.dylib", "c++", [], []),
    ],
    ids=["linux", "windows", "macos"],
)
def test_inspect_on_a_real_extension(cli, requirement, platform, needed, api, cuda, sass):
    tags = [f"--platform={platform}", "--python-version=3.11"]
    (wheel,) = tools.download("extension", "--no-deps", *tags, requirement)
    found = json.loads(cli("inspect", "--json", wheel)[1].out)
    assert (found["torch_api"], found["cuda"], found["sass"]) == (api, cuda, sass)
    assert needed in found["needs"]
    assert needed in cli("inspect", wheel)[1].out


@pytest.mark.cuda_wheel
def test_refresh_gets_a_real_releases_row_back(cuda_wheel, monkeypatch):
    """The listing is a stand-in, and the wheel is real."""
    monkeypatch.setenv("HATCH_TORCH_INDEX", "pypi")
    python = cuda_wheel.name.split("-")[2]
    names = [cuda_wheel.name.replace(python, f"cp3{minor}") for minor in range(10, 15)]
    names.append(names[-1].replace("-manylinux", "t-manylinux"))
    Path("simple/torch").mkdir(parents=True)
    for name in names:
        Path("simple/torch", name).symlink_to(cuda_wheel)
    catalog_without("2.14.1")
    refresh.main(
        ["2.14.1", "--write", "--catalog", "catalog", "--pypi", Path("simple").resolve().as_uri()]
    )
    for table in ("builds", "pypi"):
        key = ("2.14.1", "cu130", "linux-x86_64")
        (row,) = [r for r in tables.rows(table) if (r[0], r[1][:5], r[2]) == key]
        assert "\t".join(row) in Path(f"catalog/{table}.tsv").read_text().splitlines()

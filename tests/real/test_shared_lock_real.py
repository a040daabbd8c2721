"""The shared lock's forwarding package, in front of real torch."""

import shutil
import sys
import zipfile

import pytest

from support import driver, tools, world
from support.real_indexes import ONLY_HERE, serve_real_torch
from support.sandbox import PYTHON
from support.wheels import RealWheel

SHOW = "import torch, importlib.metadata as m; print(torch.__version__, m.version('torch'))\n"


@pytest.fixture
def team(box, real_wheels, build_tools, request):
    for index in serve_real_torch(box, real_wheels, build_tools):
        request.addfinalizer(index.close)
    request.addfinalizer(lambda: shutil.rmtree(box.root.parent))
    box.env["UV_CACHE_DIR"] = box.root.parent / "cache"
    return box


def fresh_clone(team, backend):
    tables = f'{ONLY_HERE}[tool.hatch-torch]\nbackends = ["{backend}"]\n'
    team.project(["torch", "numpy"], tables, init=None).replace(f">={PYTHON}", f"=={PYTHON}.*")
    team.write("show.py", SHOW)
    team.ht("init")
    team.uv("lock")
    mate = team.commit().clone("mate")
    del mate.env["HATCH_TORCH_INDEX"], mate.env["HATCH_TORCH_MACHINE"]
    return mate


def test_torchs_scripts_metadata_and_types_are_seen(team):
    mate = fresh_clone(team, "cpu")
    mate.uv("sync", "--locked")
    assert mate.git("status", "--porcelain") == ""
    launch = ["--master-addr=127.0.0.1", "--nproc-per-node=1", "show.py"]
    assert mate.uv("run", "torchrun", *launch).stdout == "2.13.0+cpu 2.13.0+cpu\n"

    checks = mate.verify()
    assert checks["compute:cpu"]["status"] == "pass"
    assert {check["status"] for check in checks.values()} == {"pass", "skip"}

    code = "import torch.version; reveal_type(torch.version.debug)"
    mypy = [sys.executable, "-m", "mypy", "--python-executable", mate.venv(), "-c", code]
    assert 'bool"' in mate.run(*mypy).stdout


def labelled(wheel, folder):
    """The default index's CUDA wheel, under the version that the PyTorch index gives it."""

    def label(name):
        return name.replace(f"torch-{driver.CUDA_TORCH}", f"torch-{driver.CUDA_TORCH}+cu130")

    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(folder / label(wheel.name), "w") as new:
        for member in old.infolist():
            data = old.read(member)
            if member.filename.endswith(".dist-info/METADATA"):
                line = f"\nVersion: {driver.CUDA_TORCH}".encode()
                data = data.replace(line, line + b"+cu130", 1)
            elif member.filename.endswith(".dist-info/RECORD"):
                data = label(data.decode()).encode()
            member.filename, member.compress_type = label(member.filename), zipfile.ZIP_STORED
            new.writestr(member, data)
    return folder / label(wheel.name)


@pytest.mark.cuda_install
def test_cuda_torch_finds_its_libraries(team, cuda_wheel):
    served = {wheel.name for wheel in team.default.pages["simple"]} | {"torch"}
    needed = map(RealWheel, tools.download("cuda-all", f"torch=={driver.CUDA_TORCH}"))
    team.default.pages["simple"] += [wheel for wheel in needed if wheel.name not in served]
    team.index.pages["cu130"] = [RealWheel(labelled(cuda_wheel, team.root.parent))]
    team.index.pages["cpu"] = world.future(driver.CUDA_TORCH, "cpu")

    mate = driver.Driver([driver.RTX_3090]).install(fresh_clone(team, "cu130"))
    mate.uv("sync", "--locked")
    assert mate.torch == f"{driver.CUDA_TORCH}+cu130"
    checks = mate.verify("--require", "cuda")
    assert {checks[name]["status"] for name in ("kernels", "compute:cuda:0")} == {"pass"}
    assert {check["status"] for check in checks.values()} == {"pass", "skip"}

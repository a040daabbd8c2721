"""The README's first command, with PyPI's own torch for Windows."""

import json
import shutil

import pytest

from support import tools, wine
from support.server import Index
from support.wheels import RealWheel, StandIn

TORCH = "2.14.1"


@pytest.fixture
def real_index(windows, build_tools):
    wheels = tools.download("windows-torch", "--no-deps", *wine.WHEEL_TAGS, f"torch=={TORCH}")
    wheels += tools.download("windows-needs", *wine.WHEEL_TAGS, *tools.TORCH_NEEDS, "numpy")
    real = [w for w in map(RealWheel, wheels) if w.name not in {t.name for t in build_tools}]
    # The example's lock also serves other Pythons and platforms.
    others = [StandIn(wheel.name, "0.1") for wheel in real if wheel.name != "torch"]
    index = Index({"simple": [*build_tools, *real, *others]}, missing=404)
    windows.env.update(dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), f"{index.url}/simple"))
    windows.env["HATCH_TORCH_INDEX"] = "pypi"
    yield
    index.close()
    shutil.rmtree(windows.root)


def test_the_example(windows, real_index):
    windows.with_adapters(wine.HYPER_V)
    script = tools.ROOT / "examples" / "run.py"
    output = windows.run(wine.PYTHON_EXE, script, "--folder", "work", UV_PYTHON=None).stdout
    assert f"torch {TORCH}+cpu learned y = 3.00x + 1.00" in output

    windows.root /= "work/line-fit"
    windows.with_adapters(wine.RTX_3090)
    checks = windows.verify("--static", status=1)
    assert checks["build"]["status"] == "fail", json.dumps(checks)
    wheel = json.loads(windows.ht("inspect", "--json", ".venv/Lib/site-packages/torch").stdout)
    assert wheel["sass"] == []

"""The example Dockerfiles, unchanged, built by buildah on a machine with no GPU."""

import json
import re

import pytest

from support import tools
from support.containers import EXAMPLES
from support.sandbox import HOOK_ONLY, PYTHON
from support.wheels import RealWheel
from support.wine import RTX_3090, WindowsSandbox

DEV = '[dependency-groups]\ndev = ["six"]\n'
SHOW_TORCH = ["python", "-c", "import demo, torch; print(torch.__version__)"]


@pytest.mark.parametrize(("layout", "init"), [("hook", HOOK_ONLY), ("shared-lock", [])])
def test_an_example(builder, context, layout, init):
    context.project(more=DEV, init=None).replace(f'">={PYTHON}"', '">=3.10"')
    context.ht("init", *init)
    context.uv("lock", HATCH_TORCH_BACKEND="cu126")
    log = builder.build(context.root, EXAMPLES / f"{layout}.Dockerfile", layout)
    assert log.index("+ torch==") < log.index("COPY . ./"), "torch is not in the dependency layer"
    assert builder.run(layout, *SHOW_TORCH) == "2.14.1+cu126\n"
    assert "No module named 'six'" in builder.run(layout, "python", "-c", "import six", status=1)
    assert "A GPU is required" in builder.run(layout, status=1)
    found = json.loads(builder.run(layout, "hatch-torch", "detect", "--json"))
    assert found["libc"] == "glibc 2.36"


@pytest.mark.windows
def test_a_lock_that_is_made_on_windows_serves_the_image(builder, context, windows_tool):
    context.project(init=None).replace(f'">={PYTHON}"', '">=3.10"')
    context.ht("init")
    # There is no git under Wine, so both systems take hatch-torch from the URL of its wheel.
    wheel = f"{context.default.url}/files/loose/{tools.product_wheel().name}"
    context.default.pages["loose"] = [RealWheel(tools.product_wheel())]
    for name in ("pyproject.toml", "torch-auto/pyproject.toml"):
        context.write(name, re.sub(r'git\+file:[^"]+', wheel, context.read(name)))
    for lock in list(context.root.rglob("uv.lock")):
        lock.unlink()

    windows = WindowsSandbox(context.root, context.env, windows_tool, None, None)
    windows.with_adapters(RTX_3090).uv("lock")
    for name in context.files():
        if name.endswith((".toml", ".lock")):
            context.write(name, context.read(name).replace("\n", "\r\n"))  # as git may
    builder.build(context.root, EXAMPLES / "shared-lock.Dockerfile", "from-windows")
    assert builder.run("from-windows", *SHOW_TORCH) == "2.14.1+cu126\n"

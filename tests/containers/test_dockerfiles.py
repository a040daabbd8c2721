"""The example Dockerfiles, unchanged, built by buildah on a machine with no GPU."""

import json

import pytest

from support import tools
from support.sandbox import PYTHON

EXAMPLES = tools.ROOT / "examples" / "docker"
SHOW_TORCH = ["python", "-c", "import demo, torch; print(torch.__version__)"]


@pytest.mark.parametrize(
    ("layout", "init"),
    [("hook", []), ("selector", ["--selector"]), ("shared-lock", ["--shared-lock"])],
)
def test_an_example(builder, context, layout, init):
    context.project(init=None).replace(f'">={PYTHON}"', '">=3.10"')
    context.ht("init", *init)
    context.uv("lock", HATCH_TORCH_BACKEND="cu126")
    log = builder.build(context.root, EXAMPLES / f"{layout}.Dockerfile", layout)
    assert log.index("+ torch==") < log.index("COPY . ./"), "torch is not in the dependency layer"
    assert builder.run(layout, *SHOW_TORCH).stdout == "2.14.1+cu126\n"

    if layout == "hook":
        assert "A GPU is required" in builder.run(layout, status=1).stdout
        found = json.loads(builder.run(layout, "hatch-torch", "detect", "--json").stdout)
        assert found["libc"] == "glibc 2.36"

"""The examples that need no project, on real CPU torch."""

import shutil

from support import tools
from support.real_indexes import serve_real_torch

EXAMPLES = tools.ROOT / "examples"
ANSWER = "torch 2.13.0+cpu says that 6 x 7 is 42.\n"


def test_a_requirements_file_a_script_and_a_shipped_app(box, real_wheels, build_tools, request):
    """In one test, so that the wheel is fetched and unpacked once."""
    for index in serve_real_torch(box, real_wheels, build_tools):
        request.addfinalizer(index.close)
    request.addfinalizer(lambda: shutil.rmtree(box.root.parent))
    del box.env["HATCH_TORCH_MACHINE"]
    box.env.update(HATCH_TORCH_BACKEND="cpu", UV_CACHE_DIR=box.root / "cache")

    box.venv()
    result = box.ht("install", "-r", EXAMPLES / "requirements.txt")
    assert result.stdout.startswith("OK: torch 2.13.0+cpu works on the CPU.")
    assert "cu118 gives way" in result.stderr

    assert box.ht("run", EXAMPLES / "script.py").stdout == ANSWER

    box.uv("build", "--wheel", "--no-sources", "--out-dir", "dist", EXAMPLES / "shipped-app")
    (wheel,) = (box.root / "dist").glob("*.whl")
    folders = {"UV_TOOL_DIR": box.root / "tools", "UV_TOOL_BIN_DIR": box.root / "bin"}
    box.uv("tool", "install", wheel, "--with", tools.product_wheel(), **folders)
    first = box.run(box.root / "bin" / "shipped-app")
    assert first.stdout == ANSWER and "Installing torch 2.13.0+cpu" in first.stderr
    box.index.forget()
    second = box.run(box.root / "bin" / "shipped-app")
    assert (second.stdout, second.stderr, box.index.requests) == (ANSWER, "", [])

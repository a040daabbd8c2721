"""`install` and `ensure` on real CPU torch."""

import os
import shutil

from support import tools
from support.real_indexes import serve_real_torch
from support.wheels import RealWheel


def run(box, compare):
    real_wheels = list(map(RealWheel, tools.cpu_wheels()))
    if not real_wheels:
        print("| `install` and `ensure` | | needs the wheel of torch 2.13.0+cpu | |")
        return
    box = box.elsewhere("install")
    serve_real_torch(box, real_wheels, map(RealWheel, tools.plain_build_tools()))
    box.env["UV_CACHE_DIR"] = cache = box.root / "cache"

    def empty():
        for folder in (cache, box.root / ".venv"):
            shutil.rmtree(folder, ignore_errors=True)
        box.venv()
        os.sync()

    compare(
        "`install --no-verify` from an empty cache, against `uv pip install`",
        1.15,
        lambda: box.ht("install", "--no-verify"),
        lambda: box.uv_pip(
            "install",
            "torch",
            "--index",
            f"{box.index.url}/cpu",
            "--index-strategy=unsafe-best-match",
        ),
        before=empty,
    )

    box.uv_pip("install", tools.product_wheel(), "numpy")
    compare(
        "`ensure()` when torch fits, against `import torch`",
        0.2,
        lambda: box.run(box.venv(), "-c", "import hatch_torch; assert hatch_torch.ensure().ok"),
        lambda: box.run(box.venv(), "-c", "import torch"),
    )

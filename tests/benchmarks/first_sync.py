"""A fresh clone's `uv sync --locked` of real CPU torch, against a route that is written by hand."""

import os
import shutil

from support import tools
from support.real_indexes import ONLY_HERE, serve_real_torch
from support.sandbox import PYTHON
from support.wheels import RealWheel

ROUTE = """
[[tool.uv.index]]
name = "cpu"
url = "{index}/cpu"
explicit = true

[tool.uv.sources]
torch = {{ index = "cpu" }}
"""


def run(box, compare):
    real_wheels = list(map(RealWheel, tools.cpu_wheels()))
    if not real_wheels:
        print("| A first `uv sync` | | needs the wheel of torch 2.13.0+cpu | |")
        return
    box = box.elsewhere("first-sync").on("cpu")
    serve_real_torch(box, real_wheels, map(RealWheel, tools.plain_build_tools()))
    box.env["UV_CACHE_DIR"] = cache = box.root / "cache"

    def project(name, tables):
        made = box.elsewhere(name).project(["torch"], ONLY_HERE + tables, backend="", init=None)
        made.replace(f">={PYTHON}", f"=={PYTHON}.*")
        return made

    ours, by_hand = project("shared", ""), project("by-hand", ROUTE.format(index=box.index.url))
    ours.ht("init")
    for each in (ours, by_hand):
        each.uv("lock")

    def empty():
        for folder in (cache, ours.root / ".torch", ours.root / ".venv", by_hand.root / ".venv"):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()

    compare(
        "A first `uv sync` of real CPU torch from an empty cache, against a hand-written route",
        1.3,
        lambda: ours.uv("sync", "--locked"),
        lambda: by_hand.uv("sync", "--locked"),
        before=empty,
    )

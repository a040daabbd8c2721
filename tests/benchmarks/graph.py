"""The first lock of a project that needs the real vllm, against plain uv's. The cache is warm."""

import shutil

from support.real_indexes import use_the_real_default_index
from support.sandbox import PYTHON


def run(box, compare):
    def project(name):
        made = use_the_real_default_index(box.elsewhere(name)).on("rtx5090")
        made.project(["vllm"], init=None).replace(f">={PYTHON}", f"=={PYTHON}.*")
        return made

    plain, ours = project("plain-vllm"), project("vllm")
    ours.ht("init", "--offline")

    def forget_the_locks():
        shutil.rmtree(ours.root / ".torch", ignore_errors=True)
        for each in (plain, ours):
            (each.root / "uv.lock").unlink(missing_ok=True)
            (each.root / "pyproject.toml").touch()

    compare(
        "The first `uv lock` of a vllm project",
        3.0,
        lambda: ours.uv("lock"),
        lambda: plain.uv("lock"),
        before=forget_the_locks,
    )

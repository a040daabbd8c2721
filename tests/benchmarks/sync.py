"""`uv sync` when nothing has changed and after a touch, against the same project under plain uv."""

from functools import partial

# A slow index would flatter the ratio.
OFFLINE = {"UV_OFFLINE": "1"}


def after_a_touch(project):
    (project.root / "pyproject.toml").touch()
    project.uv("sync", **OFFLINE)


def run(box, compare):
    plain = box.elsewhere("plain").project(["torch"], init=None)
    plain.uv("sync")
    for layout, init, budget in (("shared lock", [], "none"), ("hook", ["--hook-only"], 1.6)):
        ours = box.elsewhere(layout).project(["torch"], init=init)
        ours.uv("sync")
        ours.uv("sync")  # uv reads a URL pin's metadata once more, when it first checks the lock
        ours.assert_idle()
        idle = (partial(project.uv, "sync", **OFFLINE) for project in (ours, plain))
        compare(f"An idle `uv sync`, {layout}", 1.15, *idle)
        touched = (partial(after_a_touch, project) for project in (ours, plain))
        compare(f"`uv sync` after a touch, {layout}", budget, *touched)

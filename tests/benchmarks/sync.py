"""`uv sync` after a touch, against the same hatchling project without hatch-torch."""

from functools import partial


def after_a_touch(project):
    (project.root / "pyproject.toml").touch()
    project.uv("sync", UV_OFFLINE="1")  # a slow index would flatter the ratio


def run(box, compare):
    plain = box.elsewhere("plain").project(["torch"], init=None)
    plain.uv("sync")
    for layout, init, budget in (("hook", [], 1.6), ("selector", ["--selector"], 2.5)):
        ours = box.elsewhere(layout).project(["torch"], init=init)
        ours.uv("sync")
        ours.assert_idle()
        title = f"`uv sync` after a touch, {layout}"
        compare(title, budget, partial(after_a_touch, ours), partial(after_a_touch, plain))

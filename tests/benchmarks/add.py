"""`uv add` with the real vllm in a shared lock, against plain uv's. The cache is warm.

Nothing is installed, since the downloads would hide the difference.
"""

import shutil
from functools import partial

from support.real_indexes import use_the_real_default_index
from support.sandbox import PYTHON

ADD = ("add", "--no-sync")


def go_back(*projects):
    """Restore each project's last commit, and forget what it remembers outside git."""
    for project in projects:
        project.git("reset", "--quiet", "--hard")
        project.git("clean", "--quiet", "--force", "-d")
        shutil.rmtree(project.root / ".torch", ignore_errors=True)


def run(box, compare):
    def project(name):
        made = use_the_real_default_index(box.elsewhere(name)).on("rtx5090")
        made.project(["torch"], backend="", init=None).replace(f">={PYTHON}", f"=={PYTHON}.*")
        made.venv()
        return made

    ours, plain = both = project("vllm"), project("plain-vllm")
    ours.ht("init")
    titles = {"vllm": "`uv add vllm` beside torch", "humanize": "`uv add` in a vllm project"}
    for package, title in titles.items():
        for each in both:
            each.uv("lock")
            each.commit()
        adding = (partial(each.uv, *ADD, package) for each in both)
        compare(title, 3.0, *adding, before=partial(go_back, *both))
        ours.uv(*ADD, package)
        assert ours.locked("vllm") == plain.locked("vllm")

"""On seeded random environments and settings, `install` and `run` must agree with plain uv and pip.

Only torch's stack may differ. `SEEDS=200` tries that many for each.
"""

import json
import os
import random
import re

import pytest

from support import strangers
from support.installing import install, without_uv
from support.strangers import module

SEEDS = range(int(os.environ.get("SEEDS", "4")))
TORCHS_STACK = re.compile(r"torch(vision)?|triton.*|nvidia-.+|rocm.*")
MACHINES = ["cpu", "gtx1080", "rtx5090", "rx7900"]
WISHES = [
    "acme-lib",
    "acme-models",
    "acme-tools",
    "needs-torch",
    "pins-torch",
    "numpy",
    "torch>=2.9",
]
LIST_PACKAGES = (
    "import json\nfrom importlib import metadata\n"
    "names = {found.name for found in metadata.distributions()}\n"
    "print(json.dumps({name: metadata.version(name) for name in names}))\n"
)


@pytest.fixture
def with_more_releases(company):
    for page in company.pages.values():
        page += [
            module("acme-core", "0.9"),
            module("acme-core", "1.1"),
            module("acme-core", "2.0b1"),
        ]
    return company


def name_the_index(box, rng, company, ways):
    """Name the company's index in one of these ways. Returns the file's lines and the flags."""
    private, whole = f"{company.url}/simple", f"{company.url}/all"
    table = f'[[index]]\nurl = "{private}"\n'
    way = rng.choice(ways)
    if way in ("line", "pip.conf", "flag"):  # a variable would come before these
        del box.env["UV_DEFAULT_INDEX"], box.env["PIP_INDEX_URL"]
    if way == "uv variable":
        box.env["UV_INDEX"] = private
    elif way == "pip variable":
        box.env["PIP_INDEX_URL"] = whole
    elif way == "pip.conf":
        box.env["PIP_CONFIG_FILE"] = box.write("pip.conf", f"[install]\nindex-url = {whole}\n")
    elif way == "pyproject":
        box.write("pyproject.toml", table.replace("[[", "[[tool.uv."))
    elif way == "parent":
        box.write("../uv.toml", table)
    elif way == "user":
        box.write("../home/.config/uv/uv.toml", table)
    lines = {"line": [f"-i {whole}"], "extra line": [f"--extra-index-url {private}"]}
    return lines.get(way, []), ["--default-index", whole] if way == "flag" else []


def outside_the_stack(versions):
    return {name: version for name, version in versions.items() if not TORCHS_STACK.fullmatch(name)}


UV_WAYS = ["uv variable", "pyproject", "parent", "user"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_install(box, with_more_releases, installer, seed):
    rng, company = random.Random(f"{installer} {seed}"), with_more_releases
    box.on(rng.choice(MACHINES))
    present = rng.sample(
        ["acme-core==0.9", "numpy==1.26.4", "six", "torch==2.13.0"], rng.randrange(3)
    )
    for name in ("plain", ".venv"):
        box.uv("venv", name)
        box.uv(
            "pip", "install", "-p", name, "--default-index", f"{company.url}/all", "pip", *present
        )
    if installer == "pip":
        without_uv(box)
    ways = (
        [*UV_WAYS, "line", "extra line"]
        if installer == "uv"
        else ["line", "pip.conf", "pip variable"]
    )
    lines, _ = name_the_index(box, rng, company, ways)
    lines += rng.sample(WISHES, rng.randint(1, 3))
    box.write("limits.txt", rng.choice(["acme-core<1.1", "numpy<2", "torch<2.14"]))
    limit = rng.choice(["line", "variable", "none"])
    if limit == "variable":
        box.env[f"{installer.upper()}_CONSTRAINT"] = "limits.txt"
    box.write("requirements.txt", "\n".join([*lines, "-c limits.txt" * (limit == "line")]))

    plain = ["uv", "pip", "install", "-p", "plain"]
    if installer == "pip":
        plain = ["plain/bin/python", "-m", "pip", "install"]
    box.run(*plain, "-r", "requirements.txt")
    install(box, "-r", "requirements.txt")
    expected = json.loads(box.run("plain/bin/python", "-c", LIST_PACKAGES).stdout)
    assert outside_the_stack(box.installed) == outside_the_stack(expected)
    assert ("torch" in box.installed) == ("torch" in expected)
    strangers.assert_no_name_of_torchs_index_was_asked(box.default)


@pytest.mark.parametrize("seed", SEEDS)
def test_run(box, with_more_releases, seed):
    rng = random.Random(seed)
    box.on(rng.choice(MACHINES))
    _, flags = name_the_index(box, rng, with_more_releases, [*UV_WAYS, "flag"])
    flags += rng.choice([[], ["--prerelease", "allow"], ["--no-build"], ["--isolated"]])
    flags += rng.choice([[], ["--with", rng.choice(WISHES)]])
    settings = [
        'constraint-dependencies = ["acme-core<1.1"]',
        'override-dependencies = ["numpy<2"]',
    ]
    header = [f"dependencies = {json.dumps(rng.sample(WISHES, rng.randint(1, 3)))}", "[tool.uv]"]
    header += rng.sample(settings, rng.randrange(3))
    box.write(
        "s.py", "".join(f"# {line}\n" for line in ("/// script", *header, "///")) + LIST_PACKAGES
    )

    expected = json.loads(box.uv("run", *flags, "s.py").stdout)
    found = json.loads(box.ht("run", *flags, "s.py").stdout)
    assert outside_the_stack(found) == outside_the_stack(expected)
    assert ("+" in found.get("torch", "")) == ("torch" in expected)
    strangers.assert_no_name_of_torchs_index_was_asked(box.default)

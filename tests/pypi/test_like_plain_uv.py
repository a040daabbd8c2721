"""Lock a project twice, with plain uv and with the shared lock, and compare the two."""

import json
import re
import sys

import pytest
import tomlkit
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hatch_torch.model.markers import environment
from hatch_torch.uv.lockfile import Lockfile
from support.lifelike import lifelike_index
from support.sandbox import machine_file
from support.tools import ROOT

pytestmark = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the cases need 3.11")

CASES = sorted((ROOT / "fixtures" / "lock-cases").glob("*.toml"))
REAL_PACKAGES = [
    "accelerate transformers",
    "diffusers[torch]",
    "docling",
    "lightning",
    "open-clip-torch",
    "sentence-transformers",
    "timm",
    "torch-geometric torch",
    "torchmetrics[image]",
    "ultralytics",
    "whisperx",
    "xformers;sys_platform=='linux'",
]
PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-aarch64")
# Spelled out here, so that the comparison does not depend on the product's own list.
TORCHS_STACK = re.compile(r"torch(vision|audio|codec)?|triton|xformers|(nvidia|cuda)-.+")
OTHER_MACHINES = {
    "windows": {"os": "windows", "libc": None, "nvidia_driver": "581.42"},
    "arm": {"arch": "aarch64"},
}


@pytest.fixture(scope="module")
def torch_index():
    index = lifelike_index()
    yield index
    index.close()


@pytest.fixture
def ours(real, torch_index):
    real.env["HATCH_TORCH_INDEX"] = torch_index.url
    real.index = torch_index
    return real.on("rtx3090")


def installed_by_platform(box):
    """Return each package's version on each platform and Python, as uv itself reads the lock."""
    lines = box.uv("export", "--frozen", "--no-hashes", "--no-emit-local").stdout.splitlines()
    pins = [Requirement(line) for line in lines if re.match(r"[\w.-]+==", line)]
    pythons = SpecifierSet(tomlkit.loads(box.read())["project"]["requires-python"])
    found = {}
    for platform in PLATFORMS:
        for python in pythons.filter(["3.10", "3.11", "3.12", "3.13"]):
            values = environment(platform, python)
            for pin in pins:
                if not pin.marker or pin.marker.evaluate(values):
                    found[platform, python, pin.name] = str(pin.specifier).lstrip("=")
    return found


def releases(box):
    return {version.partition("+")[0] for version in box.locked()}


def assert_like_plain_uv(ours, plain):
    ours.uv("lock", "--check")
    mine, theirs = (
        {
            key: v
            for key, v in installed_by_platform(box).items()
            if not TORCHS_STACK.fullmatch(key[2])
        }
        for box in (ours, plain)
    )
    assert theirs
    # What only triton or a CUDA library needs is in the lock of a build.
    in_builds = [Lockfile(path) for path in ours.root.glob("torch-auto/builds/*/uv.lock")]
    for key in theirs.keys() - mine.keys():
        assert theirs.pop(key) in {p.version for lock in in_builds for p in lock.named(key[2])}, key
    assert mine == theirs
    assert releases(ours) == releases(plain)


def build_for(box, platform):
    """Return the torch that the case's machine gets, or one like it on another platform."""
    with open(box.env["HATCH_TORCH_MACHINE"]) as file:
        machine = {**json.load(file), "python": "3.11", **OTHER_MACHINES.get(platform, {})}
    path = box.write("../machine.json", json.dumps(machine))
    choice = json.loads(box.ht("explain", "--json", HATCH_TORCH_MACHINE=path).stdout)
    return f"{choice['torch']}+{choice['backend']}"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case(ours, path):
    document = tomlkit.loads(path.read_text().replace("{index}", ours.index.url))
    case = document["tool"].pop("case").unwrap()
    ours.env["HATCH_TORCH_MACHINE"] = machine_file(case.get("machine", "rtx3090"))
    if "exclude-newer" in path.read_text():
        del ours.env["UV_EXCLUDE_NEWER"]
    plain = ours.elsewhere("plain")
    for box in (ours, plain):
        for name, text in {
            "pyproject.toml": tomlkit.dumps(document),
            **case.get("beside", {}),
        }.items():
            box.write(name, text)
    if case.get("locked_first"):
        ours.uv("lock")

    if case.get("is_refused"):
        before = ours.files()
        assert ours.ht("init", status=1).stderr.strip()
        assert ours.files() == before
        return
    ours.ht("init")
    for box in (ours, plain):
        box.uv("lock")
        if "add" in case:
            box.uv("add", "--no-sync", case["add"])
    assert_like_plain_uv(ours, plain)
    for name, spec in case.get("never", {}).items():
        assert not list(SpecifierSet(spec).filter(ours.locked(name)))
    for platform, pattern in case.get("builds", {}).items():
        assert re.fullmatch(pattern, build_for(ours, platform))


@pytest.mark.parametrize("packages", REAL_PACKAGES)
def test_real_packages(ours, packages):
    plain = ours.elsewhere("plain")
    for box in (ours, plain):
        box.project(packages.split(), backend="", init=None).replace(">=3.11", ">=3.11,<3.13")
    assert "left out" not in ours.ht("init").output
    for box in (ours, plain):
        box.uv("lock")
    assert_like_plain_uv(ours, plain)
    assert "+cu1" in build_for(ours, "linux")

"""`install` and `--fix` change only what they were asked to, and hashes hold."""

import re
import zipfile

import pytest

from support import world
from support.installing import SITE, find, fix, hashed, install, put, torch_like, without_uv
from support.server import send
from support.wheels import StandIn

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")


def public(name):
    return find(world.default_page(), name)


def test_another_packages_twin_is_named_and_left(box):
    install(box, "torch==2.13.0")
    for name in ("onnxruntime", "onnxruntime-openvino"):
        put(box, StandIn(name, "1.0", files={"onnxruntime/capi/core.so": name}))
    before = box.installed
    assert "both own onnxruntime/capi/core.so" in install(box, "torch==2.12.1").stderr
    assert box.installed == {**before, "torch": "2.12.1+cpu"}


def test_a_wrong_torch_that_nothing_asked_for_is_named_and_left(box):
    install(box)
    before = box.installed
    assert "verify-torch --fix" in install(box.on("rtx3090"), "six").stderr
    assert box.installed == {**before, "six": "9.0"}


@pytest.mark.parametrize("ending", ["fails", "is killed"])
def test_a_wheel_unpacked_by_hand_outlives_an_install_that_did_not_finish(box, ending):
    box.venv()
    if ending == "fails":
        install(box, "torch", "sxi", status=1)
    else:
        uv = box.write("uv", '#!/bin/sh\nkill -9 "$PPID"\n')
        uv.chmod(0o755)
        install(box, "torch", status=-9, UV=uv)
    wheel = StandIn("by-hand", "1.0", files={"by_hand.py": ""})
    with zipfile.ZipFile(box.write(wheel.filename, wheel.content)) as archive:
        archive.extractall(box.root / SITE)
    notes = box.write(f"{SITE}/~notes/mine.txt", "")
    install(box, "six")
    assert box.installed == {"by-hand": "1.0", "six": "9.0"} and notes.exists()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_repair_whose_download_fails_changes_nothing(box, installer):
    install((without_uv(box) if installer == "pip" else box).on("rtx3090"), "torch==2.12.1")
    before = box.installed
    box.index.override = lambda h: h.path.endswith(".whl") and send(h, 404)
    fix(box.on("rx7900"), status=None)
    assert box.installed == before and (box.root / SITE / "triton/__init__.py").is_file()


def test_the_users_constraints_hold_beside_ours(box):
    box.write("limits.txt", "numpy<2\ntorch<2.13\n")
    install(box, "needs-torch", "numpy", UV_CONSTRAINT="limits.txt")
    assert (box.torch, box.installed["numpy"]) == ("2.12.1+cpu", "1.26.4")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('[pip]\ntarget = "vendor"', "`target` setting"),
        ('exclude-dependencies = ["torch"]', "leaves out torch"),
    ],
)
def test_a_setting_that_keeps_torch_out_is_refused(box, config, message):
    box.write("uv.toml", config)
    assert message in install(box, "torch", "six", status=1).stderr
    assert box.installed == {} and not (box.root / "vendor").exists()


def test_an_installer_that_succeeds_without_torch_is_a_failure(box):
    assert "cannot import torch" in install(without_uv(box), status=1, PIP_DRY_RUN=1).stderr


@pytest.mark.parametrize(
    "variables", [{}, {"UV_OVERRIDE": "overrides.txt"}], ids=["file", "variable"]
)
def test_an_override_of_torch_decides_its_release(box, variables):
    box.write("overrides.txt", "torch==2.13.0")
    box.write("uv.toml", "" if variables else 'override-dependencies = ["torch==2.13.0"]')
    install(box.on("gtx1080"), "pins-torch", **variables)
    assert box.torch == "2.13.0+cu126" and "pins-torch" in box.installed


def test_a_torch_that_hides_the_installed_one_is_a_failure(box):
    for name, text in torch_like("2.5.0").files.items():
        box.write(f"mine/{name}", text)
    assert "mine/torch/__init__.py, which hides" in install(box, status=1, PYTHONPATH="mine").stderr


def exported(box, backend, *names):
    """Write the lines that `export` would for these packages of torch 2.12.1."""
    versions = {"torch": f"2.12.1+{backend}", "torchaudio": f"2.11.0+{backend}"}
    lines = [hashed(public("filelock"))]
    for name in names:
        if name in versions:
            dist = find(box.index.pages[backend], name, versions[name])
            lines.append(hashed(dist, f"{name} @ {box.index.url}/files/{backend}/{dist.filename}"))
        else:
            lines.append(hashed(find(world.default_page(), name, {"triton": "3.7.1"}.get(name))))
    return "".join(lines)


def rebuild(page, dist):
    """Put other bytes under a wheel's name."""
    files = {**dist.files, "changed.py": ""}
    page[page.index(dist)] = StandIn(dist.name, dist.version, dist.tag, dist.requires, files=files)


@pytest.mark.parametrize("name", ["torch", "torchaudio"], ids=["listed hash", "no listed hash"])
def test_a_wheel_that_has_changed_since_the_export_is_refused(either, name):
    box, page = either, either.index.pages["cpu"]
    text = exported(box, "cpu", "torch", "torchaudio")
    box.write("requirements.txt", text)
    rebuild(page, next(dist for dist in page if dist.name == name and dist.filename in text))
    assert re.search("(?i)hash", install(box, "-r", "requirements.txt", status=None).stderr)
    assert not {"torch", "torchaudio"} & set(box.installed)


def test_the_libraries_hashes_hold_with_their_own_build_and_give_way_with_another(box):
    text = (
        exported(box, "cu126", "torch", "triton") + f"nvidia-cublas==9.0 --hash=sha256:{'0' * 64}"
    )
    box.write("requirements.txt", text)
    result = install(box.on("gtx1080"), "-r", "requirements.txt", status=None)
    assert "Hash mismatch" in result.stderr and box.installed == {}
    install(box.on("cpu"), "-r", "requirements.txt")
    assert box.installed == {"torch": "2.12.1+cpu", "filelock": "9.0"}


def test_require_hashes_keeps_its_meaning(either):
    box, whole = either, "--require-hashes\n" + exported(either, "cpu", "torch")
    box.write("whole.txt", whole)
    box.write("partial.txt", whole.replace(hashed(public("filelock")), ""))
    before = box.installed
    assert "filelock" in install(box, "-r", "partial.txt", status=None).stderr
    assert "Hashes are required" in install(box.on("rtx3090"), "-r", "whole.txt", status=1).stderr
    assert box.installed == before
    install(box.on("cpu"), "-r", "whole.txt")
    assert box.torch == "2.12.1+cpu"
    box.write("whole.txt", whole + hashed(public("six")))
    install(box, "-r", "whole.txt")
    assert "six" in box.installed


def test_under_pip_one_hash_asks_for_those_of_its_dependencies(box, company):
    without_uv(box).env["PIP_INDEX_URL"] = f"{company.url}/all"
    box.write("requirements.txt", hashed(find(company.pages["all"], "acme-tools")))
    assert (
        "needs acme-core, which has none" in install(box, "-r", "requirements.txt", status=1).stderr
    )
    assert set(box.installed) == {"pip"}

"""`hatch_torch.ensure`, on stand-ins. Those cannot compute, so only the quick check passes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import tools

CALL = """
import hatch_torch, json, os, sys
report = hatch_torch.ensure({})
imported = "torch" in sys.modules
print(json.dumps([report.to_json(), os.environ.get("HSA_OVERRIDE_GFX_VERSION"), imported]))
"""


@pytest.fixture
def app(box):
    box.uv_pip("install", tools.product_wheel())
    return box


def ensure(box, arguments="", before="", **options):
    result = box.run(box.venv(), "-c", before + CALL.format(arguments), **options)
    report, box.override, box.imported = json.loads(result.stdout)
    box.said = result.stderr
    return report


def failed(report):
    return {check["id"]: check for check in report["checks"] if check["status"] == "fail"}


def test_many_processes_install_once_and_then_nothing_is_asked(app):
    app.on("rx6700")
    command = [app.venv(), "-c", CALL.format("'<2.13'") + "import torch.version"]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: app.run(*command), range(4)))
    assert sum("Installing torch" in result.stderr for result in results) == 1
    assert app.torch.startswith("2.12.1+rocm")

    app.index.forget()
    app.default.forget()
    assert ensure(app, "'>=2.4', require='rocm'")["ok"]
    assert (app.override, app.imported, app.said) == ("10.3.0", False, "")
    assert app.index.requests + app.default.requests == []


def test_a_torch_that_was_imported_and_replaced_needs_a_restart(app):
    ensure(app)
    report = ensure(app.on("gtx1080"), before="import torch.version")
    assert "Restart" in failed(report)["restart"]["fix"] and app.torch == "2.14.1+cu126"
    assert ensure(app, before="import torch.version")["ok"]


def test_nothing_is_installed_for_a_device_that_is_not_there(app):
    assert "require" in failed(ensure(app, "require='cuda'")) and app.torch is None


def test_a_failed_install_is_in_the_report_and_keeps_the_old_torch(app):
    ensure(app)
    report = ensure(app.on("rtx5090"), "'==2.5.1'")
    assert "RTX 5090" in failed(report)["install"]["detail"] and app.torch.endswith("+cpu")


def test_a_locked_torch_is_left_to_its_project(box):
    box.project(["torch==2.12.1"], init=None).uv("sync")
    box.uv_pip("install", tools.product_wheel())
    assert "hatch-torch init" in failed(ensure(box.on("rx7900")))["install"]["fix"]
    assert box.torch == "2.12.1"


@pytest.mark.parametrize("arguments", ["'>>2'", "require='gpus'"])
def test_a_bad_argument_raises(app, arguments):
    assert "HatchTorchError" in app.run(app.venv(), "-c", CALL.format(arguments), status=1).stderr
    assert app.torch is None


def test_further_requirements_come_with_torch_and_are_then_left_alone(app):
    ensure(app.on("gtx1080"), "'<2.13', 'torchvision', 'six'")
    assert app.installed["torchvision"] == "0.27.1+cu126" and "six" in app.installed
    app.default.forget()
    assert ensure(app, "'torchvision'")["ok"] and app.default.requests == []

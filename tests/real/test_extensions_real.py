"""Packages built on torch, as they are published, beside real CPU torch."""

import shutil

import pytest

import hatch_torch
from hatch_torch.verifier import worker
from support import compiled, tools
from support.reports import alarms, check_with_the_tool
from support.server import Index
from support.site import Site
from support.wheels import RealWheel


def add(site, *requirements):
    site.link(*(tools.unpacked("--no-deps", requirement) for requirement in requirements))


def test_sentence_transformers_and_a_fitting_extension_raise_no_alarm(box, real_wheels):
    site = Site(box.root / ".venv").link(tools.cpu_packages("sentence-transformers==6.3.0"))
    add(site, "fbgemm-gpu-cpu==1.8.0")
    checks = check_with_the_tool(box)
    shutil.rmtree(site.prefix)
    assert alarms(checks) == {}
    assert "fbgemm-gpu-cpu 1.8.0 suit" in checks["extensions"]["detail"]
    assert checks["environment"]["detail"].startswith(str(site.prefix))


def test_each_mismatched_package_gets_its_cause_and_what_fits(box, site):
    expected = {
        "fbgemm-gpu-cpu==1.9.0": ("fail", "another release of torch", "fbgemm-gpu-cpu 1.8.0"),
        "torchaudio==2.11.1": ("fail", "libtorch_cuda.so", "torch's own index"),
        "torchvision==0.28.0": ("fail", "torchvision::nms", "torch's own index"),
        "xformers==0.0.35": ("warn", "It imports, but without", "xformers 0.0.36"),
    }
    add(site, *expected, "pillow")
    checks = check_with_the_tool(box, status=1)
    for requirement, (status, cause, fix) in expected.items():
        check = checks.pop(requirement.partition("==")[0])
        assert (check["status"], cause in check["detail"], fix in check["fix"]) == (status, 1, 1)
    assert alarms(checks) == {}


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_fix_picks_the_release_that_fits_and_leaves_torch(box, site, installer, build_tools):
    releases = [f"fbgemm-gpu-cpu=={version}" for version in ("1.8.0", "1.9.0")]
    wheels = [RealWheel(tools.download("fbgemm", "--no-deps", one)[0]) for one in releases]
    index = Index({"simple": [*build_tools, *wheels]}, missing=404)
    box.env.update(dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), f"{index.url}/simple"))
    if installer == "pip":
        box.uv_pip("install", "pip")
        site.replace("torch-2.13.0+cpu.dist-info/INSTALLER", "pip\n")
    add(site, releases[1])
    before = box.installed
    result = box.run(box.tool / "bin" / "verify-torch", "--fix", "--yes", "--static")
    index.close()
    assert ("-m pip install" in result.stderr) == (installer == "pip")
    assert box.installed == {**before, "fbgemm-gpu-cpu": "1.8.0"}


def test_a_crash_or_a_hang_is_that_packages_finding_alone(site, monkeypatch):
    monkeypatch.setattr(worker, "STALL_SECONDS", 16)
    monkeypatch.setenv("HATCH_TORCH_BACKEND", "cpu")
    for name, statement in {"crashes": "abort();", "hangs": "pause();", "sound": ""}.items():
        library = compiled.library(compiled.on_load(statement), ["libc10.so"])
        site.put(name, "1.0", {f"{name}/__init__.py": "", f"{name}/_C.so": library})
    report = hatch_torch.verify(python=site.prefix)
    checks = {check["id"]: check for check in report.to_json()["checks"]}
    assert alarms(checks) == {"crashes": "warn", "hangs": "warn"}
    for name in ("crashes", "hangs"):
        assert f"that {name} as it loads" in checks[name]["detail"]
    assert "sound 1.0 suit" in checks["extensions"]["detail"]
    assert checks["optimizer"]["status"] == "pass"

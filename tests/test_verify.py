"""The checklist on simulated hosts and stand-in torches, the known failures, and --fix."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hatch_torch
from hatch_torch.verifier import FIX, checklist, known, trial
from support import tools
from support.sandbox import PYTHON, machine_file
from support.systems import RecordedSystem
from support.wheels import StandIn

ERRORS = list(map(json.loads, (tools.ROOT / "fixtures" / "errors.jsonl").read_text().splitlines()))
SITE = f".venv/lib/python{PYTHON}/site-packages"


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Put a stand-in package on this process's path, which the child shares."""
    monkeypatch.syspath_prepend(tmp_path / "site")

    def put(name, version, code="", module=None, requires=()):
        dist, folder = (
            StandIn(name, version, requires=requires),
            tmp_path / "site" / (module or name),
        )
        for path in (folder, folder.parent / f"{dist.stem}.dist-info"):
            path.mkdir(parents=True, exist_ok=True)
        (path / "METADATA").write_bytes(dist.metadata)
        (folder / "__init__.py").write_text(f"__version__ = {version!r}\n{code}")
        sys.path_importer_cache.clear()

    return put


def checks(system="no-gpu", *, static=False, **changes):
    report = checklist.run(static=static, system=RecordedSystem.named(system, **changes))
    assert all(check.fix for check in report.checks if check.status == "fail")
    return {check.id: check for check in report.checks}


@pytest.mark.parametrize(
    ("system", "changes", "torch", "name", "words"),
    [
        ("nouveau", {}, "2.14.1+cu126", "driver", "nouveau"),
        ("module-not-loaded", {}, "2.14.1+cu126", "driver", "not loaded"),
        ("driver-mismatch", {}, "2.14.1+cu126", "driver", "Reboot"),
        ("container-without-nodes", {}, "2.14.1+cu126", "access", "--gpus all"),
        ("cuda-base-image", {}, "2.14.1+cu126", "access", "--gpus all"),
        ("gtx1080", {}, "2.14.1+cu126", "access", "CUDA_VISIBLE_DEVICES=''"),
        (
            "gtx1080",
            {"env": {"CUDA_VISIBLE_DEVICES": "1"}},
            "2.14.1+cu126",
            "access",
            "set it to 0",
        ),
        ("h100-pair", {"env": {"CUDA_VISIBLE_DEVICES": "-1"}}, "2.14.1+cu126", "access", "0 to 1"),
        ("mi300x", {"env": {"HIP_VISIBLE_DEVICES": "7"}}, "2.14.1+rocm7.2", "access", "HIP_VIS"),
        ("mi300x", {"denied": ["/dev/kfd"]}, "2.14.1+rocm7.2", "access", "usermod"),
        (
            "rx7700-with-igpu",
            {"denied": ["/dev/dri/renderD129"]},
            "2.14.1+rocm7.2",
            "access",
            "129",
        ),
        ("arc-a770", {"denied": ["/dev/dri/renderD128"]}, "2.14.1+xpu", "access", "render"),
        ("wsl2-amd", {}, "2.14.1+rocm7.2", "variables", "HSA_ENABLE_DXG_DETECTION=1"),
    ],
)
def test_a_host_problem_is_named_and_never_answered_with_an_install(
    put, system, changes, torch, name, words
):
    put("torch", torch)
    found = checks(system, **changes)
    assert found[name].status == "fail"
    assert words in f"{found[name].detail} {found[name].fix}"
    assert not [c for c in found.values() if re.search(f"{FIX}|einstall", c.fix or "")]


def test_nixos(put):
    put("torch", "2.14.1+cu126")
    files = {**RecordedSystem.named("h100-pair").files, "/run/opengl-driver/lib/libcuda.so.1": ""}
    assert "/run/opengl-driver/lib" in checks("h100-pair", files=files)["access"].fix


def test_a_driver_too_old_for_the_build_offers_both_ways_out(put):
    put("torch", "2.14.1+cu130")
    found = checks("h100-pair", static=True)
    assert re.search(r"2.14.1\+cu126.*update the driver to 580", found["driver"].fix)
    assert "nvcc and CUDA_HOME do not matter" in found["build"].detail


def test_a_login_node_warns_and_only_require_fails(put):
    put("torch", "2.14.1+cu126")
    assert checks("slurm-login")["hardware"].status == "warn"
    system = RecordedSystem.named("slurm-login")
    assert checklist.run(static=True, require="cuda", system=system).ok
    assert not checklist.run(static=True, require="xpu", system=system).ok
    assert checklist.run(require="gpu", system=system).checks[-1].status == "fail"


@pytest.mark.parametrize(
    ("system", "words"), [("mac-rosetta", "arm64 Python"), ("alpine", "glibc")]
)
def test_a_missing_torch_that_no_install_can_supply(system, words):
    assert words in checks(system)["build"].fix


def test_a_needed_override_fails_by_name(put, monkeypatch):
    put("torch", "2.14.1+rocm7.2")
    monkeypatch.setenv("HATCH_TORCH_MACHINE", machine_file("rx6700"))
    report = hatch_torch.verify(static=True)
    assert "needs HSA_OVERRIDE_GFX_VERSION=10.3.0" in report.verdict
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert hatch_torch.verify(static=True).ok


def test_a_listed_target_that_is_known_to_fail(put):
    flags = "class _C:\n    _cuda_getArchFlags = lambda: 'gfx906 gfx1100'"
    put("torch", "2.14.1+rocm7.2", flags)
    found = checks("no-gpu", static=True, pci={"0": "0x030000 0x1002 0x66af amdgpu"})
    assert "first matrix product" in found["kernels"].detail
    assert "2.9.1+rocm6.3" in found["kernels"].fix


def test_an_old_release_without_an_arch_list_goes_by_the_catalog(put):
    put("torch", "1.7.0+cu101")
    assert checks("h100-pair", static=True)["kernels"].status == "fail"
    assert checks("gtx1080", static=True)["kernels"].status == "pass"


@pytest.mark.parametrize(
    ("package", "name", "words"),
    [
        (("torchvision", "0.24.0+cu126"), "torchvision", "needs torchvision==0.25.0"),
        (("torchvision", "0.25.0+cpu"), "torchvision", "is for cpu"),
        (("torchaudio", "2.11.0"), "torchaudio", "needs torchaudio==2.10.0"),
        (("torchcodec", "0.9.0"), "torchcodec", "needs torchcodec"),
        (("triton", "3.5.0"), "triton", "needs triton==3.6.0"),
        (("triton-rocm", "3.6.0", "", "triton"), "triton", "not triton-rocm"),
        (("numpy", "2.3.0", "raise RuntimeError('Numpy is not available')"), "numpy", "numpy<2"),
    ],
)
def test_a_companion_that_does_not_match(put, package, name, words):
    put("torch", "2.10.0+cu126", requires=["triton==3.6.0"])
    put(*package)
    check = checks(static=True)[name]
    assert (check.status, words in check.detail, FIX in check.fix) == ("fail", True, True)


def test_a_crash_in_one_companion_does_not_hide_the_next(put):
    put("torch", "2.10.0+cpu")
    put("torchvision", "0.25.0+cpu", "import ctypes; ctypes.string_at(0)")
    put("torchaudio", "2.10.0+cpu")
    found = checks(static=True)
    assert re.search("(?s)unknown error.*torchvision.*SIGSEGV", found["torchvision"].detail)
    assert found["torchaudio"].status == "pass"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import time; time.sleep(600)", "hung"),
        ("import os; os.abort()", "SIGABRT"),
        ("import os; os._exit(0)", "ended abruptly"),
        ("raise SystemExit('no')", "SystemExit: no"),
        ("raise ValueError('line one\\nline two')", "(?s)unknown error.*line one\nline two"),
    ],
)
def test_however_the_import_ends_it_is_a_finding(put, monkeypatch, code, words):
    monkeypatch.setattr(trial, "STALL_SECONDS", 2)
    put("torch", "2.10.0+cpu", code)
    found = checks()
    assert found["import"].status == "fail"
    assert re.search(words, found["import"].detail)
    assert found["compute"].status == "skip"


def test_a_report_holds_no_credentials_or_serials(put):
    text = "https://me:hunter2@host/a?token=hunter2 on GPU-9221d5d1-b60b-a624-bf14-0a1819cfda3b"
    put("torch", "2.10.0+cpu", f"raise OSError({text!r})")
    report = json.dumps(hatch_torch.verify().to_json())
    assert "host/a" in report
    assert not re.search("hunter2|9221d5d1", report)


@pytest.mark.parametrize("case", ERRORS, ids=lambda case: case["id"])
def test_a_known_failure(case):
    failure, _ = known.recognise(f"Traceback:\n{case['error']}", [case.get("when")])
    assert failure.id == case["id"]


def test_every_known_failure_has_a_sample():
    assert {failure.id for failure in known.failures()} == {case["id"] for case in ERRORS}


@pytest.fixture
def plain(box):
    """An environment with no project, made by uv."""
    box.uv("venv")
    box.uv_pip("install", tools.product_wheel())
    return box


def on_a_terminal(box, **env):
    ours, theirs = pty.openpty()
    env = {name: value for name, value in {**box.env, **env}.items() if value}
    command = [box.root / ".venv/bin/verify-torch", "--static"]
    subprocess.run(command, env=env, stdout=theirs, stderr=theirs, check=True)
    text = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_colour_and_progress_only_on_a_terminal(plain):
    plain.uv_pip("install", "torch")
    (plain.root / SITE / "torch/__init__.py").unlink()
    plain.write(f"{SITE}/torch/__init__.py", "import time; time.sleep(1); __version__ = '2'")
    assert re.search(r"(?s)trying torch\.\.\..*\033\[32mOK", on_a_terminal(plain, NO_COLOR=""))
    assert "\033" not in on_a_terminal(plain)
    assert "\033" not in plain.run(".venv/bin/verify-torch", "--static", NO_COLOR=None).output


def test_a_refusal_in_json_is_still_a_report(plain):
    checks = plain.verify(status=1, HATCH_TORCH_MACHINE="absent.json")
    assert "absent.json" in checks["setup"]["detail"]


def test_a_folder_that_has_been_deleted(plain):
    script = 'mkdir gone && cd gone && rmdir ../gone && "$0"'
    result = plain.run("sh", "-c", script, plain.root / ".venv/bin/verify-torch", status=1)
    assert "Traceback" not in result.stderr
    assert "this folder" in result.stderr


def test_a_console_that_is_not_utf_8(plain):
    machine = Path(machine_file("gtx1080")).read_text().replace("GeForce", "显卡")
    env = {"HATCH_TORCH_MACHINE": plain.write("m.json", machine), "PYTHONIOENCODING": "ascii"}
    result = plain.run(".venv/bin/verify-torch", status=1, **env)
    assert result.stdout.startswith("FAILED: torch is not installed")
    assert "GTX 1080" in result.stdout


def fix(box, *arguments, **options):
    """--static, since a stand-in cannot compute."""
    return box.run(".venv/bin/verify-torch", "--static", "--fix", *arguments, **options)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_fix_moves_the_whole_stack_within_other_packages_constraints(box, installer):
    box.uv_pip("install", tools.product_wheel(), "pip")
    install = box.uv_pip if installer == "uv" else box.pip
    install("install", "pins-torch", "torchvision")
    result = fix(box.on("rx7900"), "--yes")
    assert ("uv pip install" in result.stderr) == (installer == "uv")
    assert re.fullmatch(r"2.12.1\+rocm7.\d", box.torch)
    assert box.installed["torchvision"] == box.torch.replace("2.12.1", "0.27.1")
    assert [name for name in box.installed if "triton" in name] == ["triton-rocm"]


def test_installed_as_a_tool_it_points_to_the_environment_to_check(box):
    box.uv("tool", "install", tools.product_wheel(), UV_TOOL_DIR=box.root)
    (box.root / "hatch-torch").rename(box.root / ".venv")
    command = [".venv/bin/python", "-c", "from hatch_torch.cli.verify import main; exit(main())"]
    assert "uv run verify-torch" in box.run(*command, "--fix", "--yes", status=1).stdout
    assert box.torch is None


def test_fix_asks_first_and_changes_nothing_that_works(plain):
    plain.on("gtx1080")
    for answer in ("", "n\n"):
        assert "torch-2.14.1%2Bcu126" in fix(plain, status=1, stdin=answer).stderr
        assert plain.torch is None
    fix(plain, stdin="y\n")
    assert plain.torch == "2.14.1+cu126"
    plain.index.forget()
    assert fix(plain.on("rtx3090"), "--yes").stderr == ""
    assert (plain.torch, plain.index.requests) == ("2.14.1+cu126", [])


def test_fix_keeps_a_good_torch_and_clears_two_tritons(plain):
    plain.uv_pip("install", "torch==2.10.0")
    plain.uv_pip("install", "--no-deps", "torchvision==0.24.0", "triton-rocm")
    plain.on("rtx3090").env["HATCH_TORCH_INDEX"] = "pypi"
    assert "both installed" in plain.verify("--static", status=1)["triton"]["detail"]
    fix(plain, "--yes")
    assert (plain.torch, plain.installed["torchvision"]) == ("2.10.0", "0.25.0")
    assert "triton-rocm" not in plain.installed


def test_fix_installs_nothing_for_a_host_problem(plain):
    fix(plain.on("rx6700"), "--yes", status=1)
    plain.index.forget()
    assert "No install can mend" in fix(plain, "--yes", status=1).stderr
    assert plain.index.requests == []


def test_fix_passes_on_the_installers_failure(plain):
    result = fix(plain, "--yes", "--json", status=2, UV_COMPILE_BYTECODE="maybe")
    assert "not a boolean" in result.stderr
    assert json.loads(result.stdout)["ok"] is False


@pytest.mark.parametrize("init", [[], ["--selector"], ["--shared-lock"]], ids=str)
def test_fix_in_a_uv_project_lasts(box, init):
    box.on("gtx1080").project(init=init).ht("sync")
    box.uv_pip("install", "torch==2.14.0")
    checks = box.verify("--static", status=1)
    assert init == ["--shared-lock"] or "replaced it" in checks["record"]["detail"]
    assert "uv sync" in fix(box, "--yes").stderr
    assert box.torch == "2.14.1+cu126"
    fix(box.on("rtx5090"), "--yes")
    box.ht("sync", "--locked")
    assert "+cu13" in box.torch


def test_fix_adopts_a_uv_project_without_the_hook(box):
    box.on("gtx1080").project(init=None).uv("sync")
    box.uv_pip("install", tools.product_wheel())
    assert "hatch-torch init" in fix(box, "--yes").stderr
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"


def test_a_cpu_choice_holds_when_it_was_asked_for_and_not_otherwise(box):
    box.on("gtx1080").project().uv_pip("install", ".", HATCH_TORCH_BACKEND="cpu")
    assert "was asked for" in box.verify("--static")["build"]["detail"]
    box.on("cpu").uv_pip("install", "--reinstall", ".")
    assert box.on("gtx1080").verify("--static", status=1)["build"]["status"] == "fail"
    fix(box, "--yes")
    assert box.torch == "2.14.1+cu126"


def test_a_gpu_that_has_gone_fails_and_a_damaged_record_warns(box):
    box.on("gtx1080").project().uv("sync")
    assert "no GPU is here now" in box.on("cpu").verify(status=1)["record"]["detail"]
    (path,) = box.root.glob(f"{SITE}/*/extra_metadata/hatch-torch.json")
    path.unlink()
    path.write_text("{")
    assert box.verify("--static")["record"]["status"] == "warn"

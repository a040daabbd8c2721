"""Finding what is built on torch or CUDA from the binaries, and not crying wolf."""

import pytest

from support import compiled
from support.examining import checks_of, host, put_torch
from support.fatbins import container
from support.site import Site

C10 = ["libc10.so"]
IN_TORCH = "_ZN3c103newEv"
GONE_FROM_TORCH = "_ZN3c103oldEv"
LOAD_C10 = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libc10.so', ctypes.RTLD_GLOBAL)"
LOAD_OWN = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"
# No toolkit on the testing machine can supply these.
OLD_RUNTIME, OWN_RUNTIME = "libcudart.so.9", "libcudart.so.12"


@pytest.fixture
def site(tmp_path):
    """With a torch for CUDA 12 whose one library has one symbol."""
    site = Site("env")
    c10 = compiled.library(f"void {IN_TORCH}(void) {{}}", soname="libc10.so")
    put_torch(site, "2.10.0+cu126", LOAD_C10, cuda="12.6", files={"torch/lib/libc10.so": c10})
    site.put("nvidia-cuda-runtime-cu12", "12.6", {f"nvidia/lib/{OWN_RUNTIME}": "in a wheel"})
    return site


def put(site, name, libraries, code="", version="1.0"):
    module = name.replace("-", "_")
    files = {f"{module}/{file}": data for file, data in libraries.items()}
    site.put(name, version, {f"{module}/__init__.py": code, **files})


def alarms(site):
    checks = checks_of(site, host("gtx1080", env={}), static=True)
    return {name: check for name, check in checks.items() if check.status in ("warn", "fail")}


def with_code(*capabilities):
    data = container(*((2, capability, 0) for capability in capabilities))
    source = f"__attribute__((aligned(8))) const char code[] = {{{str(list(data))[1:-1]}}};"
    return compiled.library(source, C10)


@pytest.mark.parametrize(("code", "status"), [("", "warn"), (LOAD_OWN, "fail")])
def test_a_library_for_another_release_fails_only_with_its_import(site, code, status):
    put(
        site,
        "unheard-of",
        {"_C.so": compiled.library(compiled.calling(GONE_FROM_TORCH), C10)},
        code,
    )
    put(site, "sound", {"_C.so": compiled.library(compiled.calling(IN_TORCH), C10)}, code)
    (check,) = alarms(site).values()
    assert (check.id, check.status) == ("unheard-of", status)
    assert "another release of torch" in check.detail
    assert "for torch 2.10 and CUDA 12" in check.fix


def test_a_library_for_another_cuda_major(site):
    put(site, "cupy-cuda11x", {"_C.so": compiled.library(needs=[OLD_RUNTIME])})
    check = alarms(site)["cupy-cuda11x"]
    assert "built for CUDA 9, and torch 2.10.0+cu126 for CUDA 12" in check.detail
    assert "install cupy-cuda12x" in check.fix


def test_of_alternatives_one_will_do_and_it_may_be_opened_by_path(site):
    runtimes = {"cuda90.so": OLD_RUNTIME, "cuda126.so": OWN_RUNTIME, "rocm.so": "libamdhip64.so.6"}
    put(site, "many", {name: compiled.library(needs=[need]) for name, need in runtimes.items()})
    assert alarms(site) == {}


def test_other_peoples_libraries_are_not_judged(site):
    theirs = ("libavutil.so.11", "libnvinfer.so.3", "libcuda.so.1")
    put(site, "codec", {f"{n}.so": compiled.library(needs=[*C10, t]) for n, t in enumerate(theirs)})
    assert alarms(site) == {}


def test_gpu_code_counts_only_when_no_library_has_any_for_the_card(site):
    put(site, "partly", {"a.so": with_code(90), "b.so": with_code(60)})
    put(site, "too-new", {"a.so": with_code(80, 90), "b.so": compiled.library(needs=C10)})
    (check,) = alarms(site).values()
    assert (check.id, check.status) == ("too-new", "warn")
    assert "It has sm_80 and sm_90." in check.detail
    assert "TORCH_CUDA_ARCH_LIST=6.1" in check.fix


def test_the_table_knows_what_is_opened_only_at_run_time(site):
    site.put("ctranslate2", "3.24.0")
    check = alarms(site)["ctranslate2"]
    assert "built for CUDA 11" in check.detail
    assert "ctranslate2 4.0.0" in check.fix


def test_two_packages_that_own_one_file(site):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        site.put(name, "1.22.0", {"onnxruntime/capi/state.so": name})
    check = alarms(site)["files"]
    assert "both own onnxruntime/capi/state.so" in check.detail
    assert "remove onnxruntime and reinstall onnxruntime-gpu" in check.fix


def test_an_extension_that_has_lost_a_library(site):
    site.put("kernels", "1.0", {"kernels/_C.so": "lost"}, ["torch"])
    (site.folder / "kernels/_C.so").unlink()
    assert alarms(site)["files"].detail == "kernels 1.0 has lost _C.so."

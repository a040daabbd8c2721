"""Whose fault an error is, and the healthy machines that must raise no alarm."""

from types import SimpleNamespace

import pytest

from hatch_torch.verifier.findings import FIX
from support import compiled
from support.examining import checks_of, host, put_torch
from support.site import Site

MPS = """
class backends:
    class mps:
        is_built = lambda: True
def empty(*_, **__):
    raise RuntimeError({error!r})
"""


@pytest.fixture
def site():
    return Site("env")


def advice(site, name, system=None):
    """The first line of a failed check, with its step."""
    check = checks_of(site, system or host("no-gpu"), static=True)[name]
    assert check.status == "fail"
    return f"{check.detail.splitlines()[0]} {check.fix}"


def test_a_python_without_lzma(site):
    put_torch(site, "2.14.1+cpu")
    code = "import sys; sys.modules.pop('lzma', None); sys.modules['_lzma'] = None; import lzma"
    site.put("torchvision", "0.29.1+cpu", {"torchvision/__init__.py": code})
    said = advice(site, "torchvision")
    assert ("No package is at fault" in said, FIX in said) == (True, False)


def test_a_standard_module_that_was_never_built(site):
    put_torch(site, "2.14.1+cpu", "raise ModuleNotFoundError(\"No module named '_bz2'\")")
    assert "was built or packaged without _bz2" in advice(site, "import")


def test_an_old_dependency_on_pythonpath(site, tmp_path, monkeypatch):
    needs = ["typing-extensions>=4.10"]
    put_torch(site, "2.14.1+cpu", "from typing_extensions import TypeIs", requires=needs)
    site.put("typing-extensions", "4.15.0", {"typing_extensions.py": "TypeIs = 1"})
    site.put("typing-extensions", "4.5.0", {"typing_extensions.py": ""}, into=tmp_path / "old")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "old"))
    checks = checks_of(site, host("no-gpu"), static=True)
    assert checks["import"].fix == f"Take {tmp_path / 'old'} out of PYTHONPATH."
    assert not [check for check in checks.values() if FIX in (check.fix or "")]


def test_the_same_dependency_in_the_environment_is_mended(site):
    needs = ["typing-extensions>=4.10"]
    put_torch(site, "2.14.1+cpu", "from typing_extensions import TypeIs", requires=needs)
    site.put("typing-extensions", "4.5.0", {"typing_extensions.py": ""})
    assert f"`{FIX}` to install typing-extensions>=4.10" in advice(site, "import")


def test_a_module_that_nothing_requires_is_no_damage(site):
    put_torch(site, "2.14.1+cpu", "import pkg_resources")
    said = advice(site, "import")
    assert ("setuptools<81" in said, FIX in said) == (True, False)


def test_a_variable_is_found_by_trying_without_it(site, monkeypatch):
    put_torch(site, "2.14.1+cpu", "import os; assert 'MKL_ODD' not in os.environ")
    for name in ("CUDA_CACHE_DISABLE", "MKL_ODD", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    assert advice(site, "import").endswith("Correct or unset MKL_ODD.")


def test_an_extensions_real_error_outranks_its_libraries(site):
    put_torch(site, "2.9.1+cpu", files={"torch/nn.py": ""})
    library = compiled.library(compiled.calling("aoti_torch_later"), ["libc10.so"])
    files = {"torchao/__init__.py": "from torch.nn import ScalingType", "torchao/_C.so": library}
    site.put("torchao", "0.18.0", files)
    said = advice(site, "torchao")
    assert "uses torch.nn.ScalingType, which torch 2.9.1+cpu does not have" in said
    assert f"`{FIX}` to install torchao 0.17.0" in said


@pytest.mark.parametrize(("version", "is_noted"), [("2.8.0", False), ("2.9.1", True)])
def test_torchaudio_without_torchcodec(site, version, is_noted):
    put_torch(site, f"{version}+cpu")
    site.put("torchaudio", version)
    check = checks_of(site, host("no-gpu"), static=True)["torchaudio"]
    assert (check.status, "need torchcodec" in check.detail) == ("pass", is_noted)


@pytest.mark.parametrize(("version", "warns"), [("0.48.2", True), ("0.50.2", False)])
def test_a_library_for_each_minor_version_of_cuda(site, version, warns):
    put_torch(site, "2.16.0+cu132", cuda="13.2")
    site.put("nvidia-cuda-runtime", "13.2", {"nvidia/libcudart.so.13": ""})
    files = {
        f"bitsandbytes/libbitsandbytes_cuda{cuda}.so": compiled.library(needs=[runtime])
        for cuda, runtime in (("118", "libcudart.so.11.0"), ("130", "libcudart.so.13"))
    }
    site.put("bitsandbytes", version, files)
    check = checks_of(site, host("h100-pair"), static=True).get("bitsandbytes")
    assert bool(check) == warns
    assert not check or check.detail.endswith("CUDA 13.2. It has them for 11.8 and 13.0.")


def test_amds_torchvision_matches_its_torch(site):
    put_torch(site, "2.14.0+rocm10.1.0", hip="10.1")
    site.put("torchvision", "0.29.0a0+rocm10.1.0")
    assert checks_of(site, host("mi300x"), static=True)["torchvision"].status == "pass"


@pytest.mark.parametrize(
    ("system", "version", "error", "alarms"),
    [
        ("mac-intel", "2.2.2", "The MPS backend is supported on MacOS 12.3+.", {}),
        (
            "mac-m3",
            "2.14.1",
            "MPS backend out of memory (MPS allocated: 0 bytes)",
            {"compute:mps": "warn"},
        ),
        ("mac-m3", "2.14.1", "Something new went wrong.", {"compute:mps": "fail"}),
    ],
    ids=["an Intel Mac", "a virtual Mac", "a real fault"],
)
def test_a_mac_whose_gpu_torch_cannot_use(site, system, version, error, alarms):
    put_torch(site, version, MPS.format(error=error))
    environment = site.environment
    machine = "arm64" if system == "mac-m3" else "x86_64"
    environment.marker_values.update(sys_platform="darwin", platform_machine=machine)
    checks = checks_of(SimpleNamespace(environment=environment), host(system))
    del checks["compute:cpu"]  # a stand-in cannot compute
    assert {c.id: c.status for c in checks.values() if c.status in ("warn", "fail")} == alarms


def test_a_library_from_outside_is_named(site):
    put_torch(site, "2.14.1+cpu", "raise ImportError('/opt/x/libucc.so.1: undefined symbol: ucs')")
    said = advice(site, "import")
    assert ("/opt/x/libucc.so.1 was loaded from outside" in said, FIX in said) == (True, False)

"""Each mistake gets one clear message through the real installer, and changes no file."""

import time

import pytest

from support import tools
from support.sandbox import HOOK_ONLY
from support.server import Index, send


def refused(box, *words, install="uv", **env):
    before = box.files()
    if install == "uv":
        output = box.uv("sync", status=None, **env).output
    else:
        output = box.pip("install", ".", status=None, **env).output
    assert output.count("hatch-torch: ") == 1, output
    assert "Traceback" not in output
    for word in words:
        assert word in output
    assert box.files() == before
    return output


@pytest.mark.parametrize("install", ["uv", "pip"])
def test_every_mistake_in_the_table_is_reported_together(box, install):
    box.project(init=HOOK_ONLY).set(bakend="cpu", no_gpu="eror", packages=["torchvison"])
    words = ("torch.bakend", "'backend'", "'error'", "'torchvision'")
    refused(box, *words, install=install)


def test_unknown_backend(box):
    refused(
        box.project(init=HOOK_ONLY),
        "HATCH_TORCH_BACKEND",
        "'cu126'",
        HATCH_TORCH_BACKEND="cuda12.6",
    )


def test_malformed_machine_file(box):
    path = box.project(init=HOOK_ONLY).write(
        "m.json", '{"os": "linux", "arch": "x86_64", "gpus": []}'
    )
    refused(box, "m.json", "python is missing", "detect --json", HATCH_TORCH_MACHINE=path)


@pytest.mark.parametrize("install", ["uv", "pip"])
def test_a_specifier_that_no_build_satisfies(box, install):
    refused(
        box.on("gtx1080").project(["torch>=2.15"], init=HOOK_ONLY),
        "GTX 1080",
        "to 2.14.1",
        install=install,
    )


def test_a_failure_leaves_an_existing_lock_and_environment_alone(box):
    box.project(init=HOOK_ONLY).uv("sync")
    before = box.installed
    refused(box.on("jetson-orin"), "JetPack 6")
    assert box.installed == before


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda h: send(h, 401), ["401", "netrc"]),
        (lambda h: send(h, 500), ["500"]),
        (lambda h: send(h, 200, b"\x00\xffgarbage" * 99), ["not a wheel listing"]),
        (lambda h: send(h, 200), ["not a wheel listing"]),
        (lambda h: h.connection.shutdown(2), ["cannot be reached"]),
        (lambda h: time.sleep(12), ["timed out"]),
        (lambda h: send(h, 403), ["lists torch for no backend"]),
    ],
    ids=["401", "500", "garbage", "empty", "hangs up", "silent", "nothing listed"],
)
def test_a_named_index_that_misbehaves_never_falls_back(box, answer, words):
    box.on("gtx1080").project(init=HOOK_ONLY)
    box.index.override = answer
    assert "fell back" not in refused(box, box.index.url, *words)


@pytest.mark.parametrize("install", [["uv", "sync"], ["pip", "install", "."]], ids=["uv", "pip"])
def test_one_429_does_not_fail_an_install(box, install):
    answers = [lambda handler: send(handler, 429, b"", {"Retry-After": "1"})]
    box.on("gtx1080").project(init=HOOK_ONLY)
    box.index.override = lambda h: "cu126" in h.path and bool(answers) and answers.pop()(h)
    getattr(box, install[0])(*install[1:])
    assert (box.torch, answers) == ("2.14.1+cu126", [])


@pytest.mark.old_torch
def test_403_on_one_page_only_means_absent(box):
    del box.index.pages["cu126"]
    box.on("gtx1080").project(init=HOOK_ONLY).uv("sync")
    assert box.torch == "2.7.1+cu118"


def test_no_pypi_build_can_use_the_gpu(box):
    refused(
        box.on("rx7900").project(init=HOOK_ONLY),
        "No PyPI build",
        "RX 7900",
        HATCH_TORCH_INDEX="pypi",
    )


def test_credentials_in_the_index_url_are_refused_unseen(box):
    url = box.index.url.replace("://", "://me:hunter2@")
    assert "hunter2" not in refused(box.project(init=HOOK_ONLY), "netrc", HATCH_TORCH_INDEX=url)


@pytest.fixture
def upstream(box, tmp_path):
    """No index is named, and the product's default one is this loopback server."""
    server = Index(box.index.pages)
    real = "https://download.pytorch.org/whl"
    module = "hatch_torch/resolve/torch_index.py"
    wheel = tools.patched_product(tmp_path / "patched", module, real, server.url)
    box.project(init=HOOK_ONLY).replace(tools.product_wheel().as_uri(), wheel.as_uri())
    del box.env["HATCH_TORCH_INDEX"]
    yield server
    server.close()


@pytest.mark.parametrize("install", [["uv", "sync"], ["pip", "install", "."]], ids=["uv", "pip"])
@pytest.mark.old_torch
def test_an_unreachable_default_index_falls_back_to_pypi(box, upstream, install):
    upstream.close()
    getattr(box.on("gtx1080"), install[0])(*install[1:])
    assert (box.torch, box.record["index"]) == ("2.7.1", "pypi")
    assert "fell back to PyPI" in " ".join(box.record["warnings"])


@pytest.mark.old_torch
def test_a_silent_default_index_is_given_up_within_seconds(box, upstream):
    asked = []
    upstream.override = lambda handler: asked.append(time.monotonic()) or time.sleep(30)
    box.on("gtx1080").uv("sync")
    assert box.torch == "2.7.1"
    assert asked[-1] - asked[0] < 3, "it was waited for only once"


def test_fallback_stops_where_pypi_cannot_use_the_gpu(box, upstream):
    upstream.close()
    refused(box.on("rx7900"), "fell back", "No PyPI build")


def test_no_fallback_when_the_lock_has_a_backends_build(box, upstream):
    box.uv("sync")
    assert box.torch.endswith("+cpu")
    upstream.close()
    assert "fell back" not in refused(box.on("gtx1080"), "cannot be reached")


def test_no_fallback_and_no_request_when_offline(box, upstream):
    box.uv("sync")
    (box.root / "uv.lock").unlink()
    upstream.forget()
    output = box.on("gtx1080").uv("sync", "--offline", status=None).output
    assert upstream.requests == []
    assert "fell back" not in output
    assert "Offline, 2.14.1+cu126 cannot be looked up" in output

"""Mirrors and closed networks."""

import base64
import ssl
import urllib.request

import pytest
import trustme

from support import tools, world
from support.sandbox import HOOK_ONLY
from support.server import Index, Server, send

STACK = ["torch", "torchvision"]
either_installer = pytest.mark.parametrize("installer", ["uv", "pip"])


def install(box, installer, **env):
    return box.uv("sync", **env) if installer == "uv" else box.pip("install", ".", **env)


@either_installer
def test_a_flat_listing(box, installer):
    box.index.flat = True
    install(box.on("rx7900").project(STACK, init=HOOK_ONLY), installer)
    assert "+rocm" in box.torch
    assert "+rocm" in box.installed["torchvision"]
    assert box.installed["filelock"] == "9.0"
    if installer == "uv":
        box.uv("sync")
        box.assert_idle()
        box.commit().clone("mate").uv("sync", "--locked")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_mirror_without_metadata_files(box, ranges):
    box.index.sidecars, box.index.ranges = False, ranges
    box.on("rx7900").project(init=HOOK_ONLY).uv_pip("install", ".")
    assert box.installed["triton-rocm"].startswith("3.")


@either_installer
def test_a_folder_as_the_index(box, installer):
    mirror = box.elsewhere("the mirror")
    for dist in box.index.pages["cu126"]:
        mirror.write(f"cu126/{dist.filename}", dist.content)
    box.env["HATCH_TORCH_INDEX"] = mirror.root.as_uri()
    install(box.on("gtx1080").project(STACK, init=HOOK_ONLY), installer)
    assert (box.torch, box.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")
    if installer == "uv":
        box.commit().clone("mate").uv("sync", "--locked")


@either_installer
def test_netrc_authenticates_and_the_password_goes_nowhere(box, installer):
    token = base64.b64encode(b"me:hunter2").decode()
    box.index.override = lambda h: h.headers["Authorization"] != f"Basic {token}" and send(h, 401)
    netrc = box.elsewhere("home").write(".netrc", "machine 127.0.0.1 login me password hunter2\n")
    netrc.chmod(0o600)
    log = install(box.on("rx7900").project(STACK, init=HOOK_ONLY), installer).output
    assert "+rocm" in box.torch
    everything = b"".join(path.read_bytes() for path in box.root.rglob("*") if path.is_file())
    for secret in ("hunter2", token):
        assert secret not in log
        assert secret.encode() not in everything


@either_installer
def test_hashes_are_kept_where_the_index_gives_them(box, installer):
    install(box.on("gtx1080").project(["torch", "torchaudio"], init=HOOK_ONLY), installer)
    (metadata,) = box.root.glob(".venv/lib/*/site-packages/demo-*/METADATA")
    text = box.read("uv.lock") if installer == "uv" else metadata.read_text()
    lines = [line for line in text.splitlines() if "/torch-2.14.1%2Bcu126" in line]
    lines = [line for line in lines if installer == "pip" or line.startswith("    { url")]
    assert lines
    assert all("sha256" in line for line in lines)
    assert box.installed["torchaudio"] == "2.11.1+cu126"  # it has no hash, and still installs


@either_installer
def test_a_companys_certificate_authority(box, installer, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = Index(world.torch_pages(), tls=context)
    box.on("gtx1080").project(init=HOOK_ONLY).env["HATCH_TORCH_INDEX"] = secure.url
    assert "SSL_CERT_FILE" in box.ht("explain", status=1).output
    install(
        box,
        installer,
        **{"SSL_CERT_FILE" if installer == "uv" else "PIP_CERT": tmp_path / "ca.pem"},
    )
    secure.close()
    assert box.torch == "2.14.1+cu126"


def test_a_proxy(box):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def forward(handler):
        assert handler.path.startswith("http://127.0.0.1:")
        url = handler.path.replace("127.0.0.1:9/", box.index.url[7:] + "/")
        try:
            with direct.open(urllib.request.Request(url, headers={"User-Agent": "proxy"})) as reply:
                send(
                    handler,
                    200,
                    reply.read(),
                    {"Content-Type": reply.headers["Content-Type"] or ""},
                )
        except urllib.error.HTTPError as error:
            send(handler, error.code)

    gateway = Server(forward)
    through = {"HTTP_PROXY": gateway.url, "http_proxy": gateway.url, "NO_PROXY": None}
    # Only the proxy can reach this address.
    box.on("gtx1080").project(init=HOOK_ONLY).uv(
        "sync", HATCH_TORCH_INDEX="http://127.0.0.1:9", **through
    )
    gateway.close()
    assert box.torch == "2.14.1+cu126"


def test_a_wheelhouse_installs_with_no_connection(box):
    box.on("rx7900").project(STACK, init=HOOK_ONLY)
    box.pip("wheel", "-w", "wheelhouse", ".", "hatchling")
    box.index.close()
    box.default.forget()
    closed = ["install", "--no-index", "--find-links", "wheelhouse", "."]
    for installer in (box.pip, box.uv_pip):
        installer(*closed)
        assert "+rocm" in box.torch
        assert "+rocm" in box.installed["torchvision"]
        assert box.record["backend"].startswith("rocm")
        box.forget_environment()
    assert box.default.requests == []


def test_a_wheelhouse_installs_where_hatch_torchs_own_source_is_out_of_reach(box):
    ours = box.write(tools.product_wheel().name, tools.product_wheel().read_bytes())
    box.on("rx7900").project(STACK, init=HOOK_ONLY).replace(
        tools.product_wheel().as_uri(), ours.as_uri()
    )
    box.pip("wheel", "-w", "../wheelhouse", ".")
    ours.unlink()
    box.index.close()
    box.default.forget()
    target = box.elsewhere("target")
    target.pip("install", "--no-index", "--no-deps", *box.root.glob("../wheelhouse/*.whl"))
    target.pip("check")
    assert "+rocm" in target.torch
    assert target.verify("--static")["record"]["status"] == "pass"
    assert box.default.requests == []


def test_a_default_index_that_leaves_torch_out(box):
    rest = [dist for dist in box.default.pages["simple"] if not dist.name.startswith("torch")]
    box.default = Index({"simple": rest}, missing=404)
    box.env["UV_DEFAULT_INDEX"] = f"{box.default.url}/simple"
    box.on("gtx1080").project(STACK).uv("sync")
    assert box.torch == "2.14.1+cu126"
    box.assert_idle()
    box.commit().clone("mate").uv("sync", "--locked")
    box.clone("user").pip("install", ".")
    box.on("rx7900").uv("add", "torchaudio")
    assert "+rocm" in box.installed["torchaudio"]
    box.default.close()

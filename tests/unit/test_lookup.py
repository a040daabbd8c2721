"""`builds`, `inspect`, `libtorch`, and the catalog's refresh."""

import io
import json
import random
import re
import struct
import zipfile
from itertools import islice
from pathlib import Path

import pytest

from hatch_torch.catalog import tables
from hatch_torch.environment import fatbin
from hatch_torch.maintain import refresh
from support import compiled, world
from support.catalog import catalog_without
from support.fatbins import container
from support.fuzz import mutations
from support.server import Index
from support.wheels import StandIn

MAIN = [(2, 75, 0), (2, 90, 0), (1, 90, 0)]


def elf(*containers):
    body = b"padding!".join(containers)
    return (
        b"\x7fELF\x02\x01" + struct.pack("<34xQ10xHH2x", 64 + len(body), 64, 1) + body + bytes(64)
    )


def dll(*containers):
    body = b"".join(containers)
    head = struct.pack("<2s58xI4s2xH12xH2x16xII16x", b"MZ", 64, b"PE", 1, 0, len(body), 128)
    return head + body


CONTAINERS = [*[container(*MAIN)] * 8, container((2, 89, 0), (2, 90, 1 << 20), (8, 90, 0))]


def wheel(library, name="libtorch_cuda.so"):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"torch/lib/{name}", library)
    return out.getvalue()


def answer(cli, *arguments, **options):
    status, printed = cli(*arguments, "--json", **options)
    assert status == 0, printed.err
    return json.loads(printed.out)


@pytest.mark.parametrize("chunk", [5, 2**20])
@pytest.mark.parametrize(("make", "name"), [(elf, "libtorch_cuda.so"), (dll, "torch_cuda.dll")])
def test_inspect_tells_sass_from_ptx_and_main_from_partial(cli, monkeypatch, make, name, chunk):
    monkeypatch.setattr(fatbin, "_CHUNK", chunk)
    Path("t.whl").write_bytes(wheel(make(*CONTAINERS), name))
    zipfile.ZipFile("t.whl").extractall("venv/lib/python3.12/site-packages")
    for path in ("t.whl", "venv", "venv/lib/python3.12/site-packages/torch"):
        found = answer(cli, "inspect", path)
        assert (found["sass"], found["ptx"]) == ([75, 90], [90])
        assert found["partial"] == {"sm_89": 1, "sm_90a": 1}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (wheel(elf(*CONTAINERS))[:-30], "truncated"),
        (wheel(elf(*CONTAINERS)[:900]), "truncated"),
        (wheel(elf(*CONTAINERS)[:-8]), "truncated"),
        (wheel(dll(*CONTAINERS)[:-8]), "truncated"),
        (wheel(b"#!/bin/sh"), "not a 64-bit"),
        (wheel(elf()), "no CUDA code"),
        (StandIn("six", "1.0").content, "none of torch's libraries"),
        (b"", "no wheel"),
    ],
    ids=range(8),
)
def test_inspect_refuses_a_truncated_or_foreign_file(cli, data, words):
    Path("t.whl").write_bytes(data)
    status, printed = cli("inspect", "t.whl")
    assert (status, printed.out) == (1, "")
    assert words in printed.err


@pytest.mark.parametrize("layer", ["elf", "dll", "zip"])
def test_fuzzed_files_get_an_answer_or_a_clear_error(cli, layer):
    clean = {"elf": elf(*CONTAINERS), "dll": dll(*CONTAINERS), "zip": wheel(elf(*CONTAINERS))}[
        layer
    ]
    path, statuses = Path("t.whl" if layer == "zip" else "t.so"), set()
    for data in islice(mutations(random.Random(layer), clean), 500):
        path.write_bytes(data)
        status, printed = cli("inspect", path)
        assert printed.out if status == 0 else "Cannot inspect" in printed.err
        statuses.add(status)
    assert statuses == {0, 1}


def test_a_fuzzed_extension_gets_an_answer_or_a_clear_error(cli):
    clean = compiled.library(compiled.calling("_ZN3c103oldEv"), ["libc10.so", "libcudart.so.12"])
    answers = []
    for data in (clean, *islice(mutations(random.Random(0), clean), 200)):
        Path("e.whl").write_bytes(StandIn("kernels", "1.0", files={"k/_C.so": data}).content)
        status, printed = cli("inspect", "e.whl")
        assert printed.out if status == 0 else "Cannot inspect" in printed.err
        answers.append(printed.out)
    assert re.search(r"(?s)kernels 1.0.*C\+\+ API.*CUDA 12.*libc10.so", answers[0])
    assert "" in answers


def runs_on(cli, gpu, spec=""):
    rows = answer(cli, "builds", "--offline", "--gpu", gpu, "--torch", spec)["builds"]
    return {
        f"{r['torch']}+{r['backend']}": r["through"]
        for r in rows
        if r["platform"] == "linux-x86_64"
    }


@pytest.mark.parametrize(
    "gpu", ["8.6", "sm_86", "86", "rtx3090", "NVIDIA GeForce RTX 3060 Laptop GPU", "10de:2204"]
)
def test_builds_applies_the_compatibility_rule(cli, gpu):
    assert runs_on(cli, gpu, "<=1.7.0") == {"1.7.0+cu110": "sm_80"}


def test_builds_goes_back_to_1_0_and_knows_amd(cli):
    assert runs_on(cli, "3.0", "<1.1") == {"1.0.0+cu100": "sm_30"}
    assert max(runs_on(cli, "gfx906", ">=2.9")) == "2.9.1+rocm6.3"
    assert set(runs_on(cli, "RX 6700 XT").values()) == {"HSA_OVERRIDE_GFX_VERSION=10.3.0"}
    assert "50 60 70 75 80 86 90" in cli("builds", "--offline", "--torch", "2.14.1")[1].out


@pytest.mark.parametrize(
    ("gpu", "words"), [("GT 730", "several chips"), ("Voodoo", "No GPU is known")]
)
def test_builds_asks_for_a_better_name(cli, gpu, words):
    status, printed = cli("builds", "--offline", "--gpu", gpu)
    assert (status, words in printed.err) == (1, True)


def test_builds_adds_what_the_index_lists(cli, index, monkeypatch):
    monkeypatch.setenv("HATCH_TORCH_INDEX", index.url)
    index.pages["cu132"] += world.future("2.19.0", "cu132")
    (row,) = answer(cli, "builds", "--gpu", "8.9", "--torch", ">2.16")["builds"]
    assert (row["torch"], row["standing"]) == ("2.19.0", "assumed")


@pytest.mark.parametrize(
    ("machine", "spec", "path"),
    [
        ("gtx1080", "", "cu126/libtorch-shared-with-deps-2.14.1%2Bcu126.zip"),
        ("cpu", "2.7.1", "cpu/libtorch-cxx11-abi-shared-with-deps-2.7.1%2Bcpu.zip"),
        ("rx7900", "2.13.0", "rocm7.2/libtorch-shared-with-deps-2.13.0%2Brocm7.2.zip"),
        ("windows-rtx3090", "2.15.0", "cu132/libtorch-win-shared-with-deps-2.15.0%2Bcu132.zip"),
        ("mac-m1-macos14", "", "cpu/libtorch-macos-arm64-2.14.1.zip"),
    ],
)
def test_libtorch_names_the_archive(cli, monkeypatch, machine, spec, path):
    monkeypatch.setenv("HATCH_TORCH_INDEX", "pypi")  # which has no archives, and so plays no part
    found = answer(cli, "libtorch", "--torch", spec, machine=machine)
    assert found["url"] == f"https://download.pytorch.org/libtorch/{path}"
    assert found["url"] in found["commands"][0]
    assert "CMAKE_PREFIX_PATH" in cli("libtorch", "--offline", "--torch", spec)[1].out


def test_libtorch_points_to_the_wheel_where_there_is_no_archive(cli):
    status, printed = cli("libtorch", "--offline", machine="arc")
    assert (status, "cmake_prefix_path" in printed.err) == (1, True)


def test_every_catalog_fact_has_a_standing():
    for table, first in (("builds", 3), ("pypi", 3), ("companions", 1), ("old", 2)):
        facts = {fact for row in tables.rows(table) for fact in row[first:]} - {"-"}
        assert {fact[-2:] for fact in facts} <= {f"/{mark}" for mark in tables.STANDINGS}


def test_refresh_takes_a_new_release_from_the_listings_and_the_binary(capsys, monkeypatch):
    tag = "cp312-cp312-manylinux_2_34_x86_64"
    default, other = StandIn("torch", "2.17.0", tag), StandIn("torch", "2.17.0+cu134", tag)
    for dist in (default, other):
        out = io.BytesIO(wheel(elf(*CONTAINERS)))
        with zipfile.ZipFile(out, "a") as archive:
            archive.writestr("torch/version.py", "__version__ = '2.17.0+cu132'\n")
        dist.content = out.getvalue()
    vision = StandIn("torchvision", "0.30.0", requires=("torch==2.17.0",))
    rocm = StandIn("torch", "2.17.0+rocm10.2", tag)
    index = Index({"simple": [default, vision], "cu134": [other], "rocm10.2": [rocm]})
    monkeypatch.setenv("HATCH_TORCH_INDEX", index.url)
    catalog_without("2.17.0")
    arguments = ["--catalog", "catalog", "--pypi", f"{index.url}/simple"]
    assert refresh.main(["2.17.0", *arguments]) == 0
    assert "2.17.0" not in Path("catalog/builds.tsv").read_text()
    diff = capsys.readouterr().out.replace("\t", " ")
    for backend in ("cu132", "cu134"):
        assert f"+2.17.0 {backend} linux-x86_64 yes/m 3.12/m 2.34/m 75,90/m 90/m -\n" in diff
    assert "+2.17.0 rocm10.2 linux-x86_64 yes/m 3.12/m 2.34/m gfx908," in diff
    assert "gfx1201/i" in diff
    assert "+2.17.0 ==0.30.0/m >=2.11.0/i >=0.12/i\n" in diff
    assert refresh.main(["2.17.0", "--write", *arguments]) == 0
    capsys.readouterr()
    assert (refresh.main(["2.17.0", *arguments]), capsys.readouterr().out) == (0, "")
    assert refresh.main(["9.9.9", *arguments]) == 1
    index.close()

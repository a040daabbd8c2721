"""The one release of torch that a shared lock gives a team, and how it moves."""

import re

import pytest

from hatch_torch.base.files import read_toml
from support import extensions, world
from support.extensions import compiled
from support.sandbox import PYTHON
from support.server import Index

SHARED = ["--shared-lock"]


@pytest.fixture
def box(box):
    pages = {"simple": [*box.default.pages["simple"], *extensions.on_default_index()]}
    box.default = Index(pages, missing=404)
    box.env["UV_DEFAULT_INDEX"] = f"{box.default.url}/simple"
    yield box
    box.default.close()


def backends(box):
    return read_toml(box.root / "pyproject.toml")["tool"]["hatch-torch"]["backends"]


def releases(box):
    return {version.partition("+")[0] for version in box.locked()}


@pytest.mark.new_torch
def test_init_says_what_holds_the_release_back_and_its_advice_works(box):
    said = box.project(init=None).ht("init", *SHARED).stdout
    assert backends(box) == ["cpu", "cu126", "cu130", "rocm7.14", "xpu"]
    assert "held back by cu126, cu130, rocm7.14" in said
    assert len(box.read().splitlines()) < 35
    assert "Nothing to change" in box.ht("init", *SHARED).stdout

    advised = re.search(r"`(backends = .*?)`", said)[1]
    box.write("pyproject.toml", re.sub(r"backends = .*", advised, box.read()))
    box.on("rtx5090").ht("sync")
    assert (box.torch, releases(box)) == ("2.16.0+cu132", {"2.16.0"})
    assert "cu126" not in box.read("uv.lock")


@pytest.mark.old_torch
def test_a_narrowed_torch_names_the_command_which_follows(box):
    box.project(init=SHARED).uv("lock")
    box.replace('"torch>=2.4"', '"torch==2.8.0"')
    assert "run hatch-torch sync" in box.uv("lock", status=None).stderr
    assert "takes its place" in box.on("rtx5090").ht("sync").stderr
    assert (box.torch, releases(box)) == ("2.8.0+cu128", {"2.8.0"})


def test_a_new_release_changes_nothing_until_an_upgrade(box):
    table = '[tool.hatch-torch]\nbackends = ["cpu"]\n'
    box.project(more=table, init=SHARED).uv("sync")
    before = box.torch
    box.index.pages["cpu"] += world.future("2.19.0", "cpu")
    box.default.pages["simple"].append(world.StandIn("torch", "2.19.0"))
    box.uv("sync", "--locked", "--refresh")
    box.uv("add", "--frozen", "six")
    box.ht("sync", "--refresh")
    assert (box.torch, box.installed["six"]) == (before, "9.0")
    box.ht("sync", "--upgrade-package", "torch")
    assert box.torch == "2.19.0+cpu"


def test_the_locked_release_is_kept_at_adoption(box):
    box.project(["torch==2.10.0"], init=None).uv("lock")
    box.replace("torch==2.10.0", "torch")
    box.ht("init", *SHARED)
    box.uv("lock")
    assert releases(box) == {"2.10.0"}


def test_format_1_is_upgraded_only_when_asked_and_can_be_had_back(box):
    box.on("gtx1080").project(init=[*SHARED, "--plain"]).ht("sync")
    plain = box.files()
    assert "Nothing to change" in box.ht("init").stdout
    box.ht("init", *SHARED)
    box.uv("sync")
    assert box.torch == "2.14.1+cu126"
    assert not re.search(r"conflicts|torch-cpu =", box.read())
    box.ht("init", *SHARED, "--plain")
    box.ht("sync")
    assert (box.files().keys(), box.torch) == (plain.keys(), "2.14.1+cu126")


def test_the_users_own_group_and_index_are_left_alone(box):
    tables = '[dependency-groups]\ntorch-cpu = ["six"]\n'
    tables += f'[[tool.uv.index]]\nname = "torch-cpu"\nurl = "{box.default.url}/simple"\n'
    tables += 'explicit = true\n[tool.uv.sources]\nsix = { index = "torch-cpu" }\n'
    before = box.project(more=tables, init=None).read()
    box.ht("init", *SHARED)
    box.uv("sync", "--group", "torch-cpu")
    assert (box.torch, box.installed["six"]) == ("2.14.1+cpu", "9.0")
    box.replace('version = "1.0"', 'version = "1.1"')  # so that `remove` cannot simply undo
    box.ht("remove")
    box.write("before.toml", before.replace('version = "1.0"', 'version = "1.1"'))
    assert read_toml(box.root / "pyproject.toml") == read_toml(box.root / "before.toml")
    assert not (box.root / "torch-auto").exists()


def test_the_graph_sets_the_release_and_the_cuda_major(box):
    said = box.project(["vllm"], init=None).ht("init", *SHARED).stdout
    assert "Warning, for cu126: vllm 0.34.0 needs CUDA 13" in said
    box.on("rtx3090").uv("sync")
    assert (box.installed["vllm"], box.torch) == ("0.34.0", "2.14.0+cu130")

    other = box.elsewhere("other").project(["torch", "faster-whisper"], init=SHARED)
    other.on("rtx5090").uv("sync")
    assert other.torch == "2.13.0+cu129"


def test_uv_add_works_or_says_what_does(box):
    box.on("rtx3090").project(init=SHARED).uv("add", "six", "needs-torch", "torchvision")
    assert box.installed["torchvision"] == "0.29.2+cu130"
    box.uv("remove", "torchvision")  # whose new floor would hold vllm back under plain uv too
    said = box.uv("add", "vllm", status=None).stderr
    assert ("--frozen" in said, "hatch-torch sync" in said) == (True, True)
    assert "vllm" not in box.read()
    box.uv("add", "--frozen", "vllm")
    box.ht("sync")
    assert (box.installed["vllm"], box.torch) == ("0.34.0", "2.14.0+cu130")


def test_an_extension_moves_with_torch(box):
    for backend in ("cu126", "rocm7.14"):
        box.index.pages[backend] += [
            compiled("xformers", f"0.0.36+{backend}", "torch>=2.10", "mslk"),
            compiled("mslk", f"1.1.0+{backend}"),
        ]
    box.on("gtx1080").project(init=SHARED).uv("sync")
    box.uv("add", "--no-sync", "xformers")
    assert "xformers must be routed" in box.uv("sync", status=None).stderr
    box.ht("sync")
    box.commit()
    for machine, local in (("gtx1080", "+cu126"), ("rx7900", "+rocm7.14"), ("cpu", "")):
        mate = box.clone(machine).on(machine)
        mate.uv("sync", "--locked")
        assert mate.installed["xformers"] == f"0.0.36{local}"
        assert mate.installed["mslk"] == (f"1.1.0{local}" if local else "0.0.0")
    box.uv("remove", "xformers")
    box.ht("sync", "--upgrade")
    assert "xformers" not in box.read("uv.lock")


def test_a_package_of_sources_is_forwarded(box):
    wheels = [compiled("flash-attn", f"2.8.3+cu.13.0.torch.2.{n}", "torch") for n in (11, 12)]
    publisher = Index({"cu130": wheels}, missing=404)
    table = f'[tool.hatch-torch]\nsources.flash-attn = "{publisher.url}/{{backend}}"\n'
    box.on("rtx5090").project(["torch", "flash-attn"], table, init=SHARED).uv("sync")
    publisher.close()
    assert (box.torch, box.installed["flash-attn"]) == ("2.12.1+cu130", "2.8.3+cu.13.0.torch.2.12")


def test_a_project_that_allows_pythons_older_than_ours(box):
    box.project(init=None).replace(f'">={PYTHON}"', '">=3.9"')
    box.ht("init", *SHARED)
    box.on("gtx1080").uv("sync")
    assert (box.torch, releases(box)) == ("2.14.1+cu126", {"2.14.1", "2.8.0"})


def test_with_no_index_to_read_the_catalog_will_do(box):
    table = '[tool.hatch-torch]\nbackends = ["cpu", "cu126"]\n'
    box.on("gtx1080").project(["torchvision"], table, init=[*SHARED, "--offline"]).uv("sync")
    assert (box.torch, box.installed["filelock"]) == ("2.14.1+cu126", "9.0")
    assert box.installed["torchvision"].endswith("+cu126")


def test_a_default_index_with_only_this_platforms_wheels(box):
    foreign = re.compile("macosx|win_|aarch64")
    box.default.pages["simple"] = [
        dist for dist in box.default.pages["simple"] if not foreign.search(dist.filename)
    ]
    box.on("gtx1080").project(init=SHARED).uv("sync")
    assert box.torch == "2.14.1+cu126"


def test_the_users_environments_stay(box):
    table = "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n"
    box.on("gtx1080").project(more=table, init=SHARED).uv("sync")
    assert box.torch == "2.14.1+cu126"
    assert "darwin" not in box.read("uv.lock").partition("[[package]]")[0]


def test_a_new_source_of_hatch_torch_reaches_the_forwarders(box):
    url = box.elsewhere("product").product_repository()
    box.project(init=SHARED).uv("lock")
    box.write("pyproject.toml", re.sub(r'hatch-torch @ [^"]+', f"hatch-torch @ {url}", box.read()))
    assert "hatch-torch sync" in box.uv("sync", status=None).stderr
    box.ht("sync")
    assert url in box.read("torch-auto/torch/pyproject.toml")


def test_nothing_reaches_the_wheel(box):
    box.project(init=None).uv("build", "--wheel", "-o", "../before")
    box.ht("init", *SHARED)
    box.uv("build", "--wheel", "-o", "../after")
    before, after = (next(box.root.glob(f"../{name}/*.whl")) for name in ("before", "after"))
    assert before.read_bytes() == after.read_bytes()

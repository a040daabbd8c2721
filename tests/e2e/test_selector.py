"""The selector's own build backend."""

import tarfile
import zipfile

import pytest

SELECTOR = "torch-selector/pyproject.toml"


@pytest.fixture
def project(box):
    """With no backend of its own, so every build is the selector's."""
    return box.elsewhere("mon  projet é").on("gtx1080").project(backend="")


def test_it_needs_no_hatchling_among_its_requirements(project):
    assert "hatchling" not in project.read(SELECTOR)
    project.uv("sync")
    assert project.torch == "2.14.1+cu126"
    assert project.verify("--static")["record"]["status"] == "pass"


def test_it_and_hatchling_agree_on_the_lock_and_the_record(project):
    project.replace(
        "dependencies = []", 'dependencies = ["six"]\nrequires-python = ">=3"', SELECTOR
    )
    project.uv("sync")
    ours, record = project.read(SELECTOR), project.record
    assert "six" in project.installed
    project.replace("hatch_torch.selector", "hatchling.build", SELECTOR)
    project.replace('"hatch-torch @', '"hatchling", "hatch-torch @', SELECTOR)
    assert "Calling `hatchling" in project.uv("sync", "--locked", "-v").stderr
    assert project.record == record
    project.ht("init")
    assert "hatchling.build" in project.read(SELECTOR)
    project.write(SELECTOR, ours)
    project.uv("sync", "--locked")


@pytest.mark.main_job
def test_a_touch_changes_nothing_and_an_edit_is_followed_at_once(project):
    project.uv("sync")
    before = (project.files(), project.installed, project.record)
    project.index.forget()
    (project.root / "pyproject.toml").touch()
    assert "Calling `hatch_torch" in project.uv("sync", "-v").stderr
    assert (project.files(), project.installed, project.record) == before
    assert project.index.requests == []
    project.uv("add", "torch==2.10.0")
    assert project.torch.startswith("2.10.0+cu12")
    assert project.record["torch"] == "2.10.0"
    project.assert_idle()


@pytest.mark.parametrize("option", ["--frozen", "--no-editable"])
def test_a_lock_and_then_a_sync_in_a_clone(project, option):
    project.uv("lock")
    mate = project.commit().clone("mate")
    mate.uv("sync", option)
    assert (mate.torch, mate.record["backend"]) == ("2.14.1+cu126", "cu126")
    assert mate.git("status", "--porcelain") == ""


@pytest.mark.main_job
def test_pip_can_install_the_selector_itself(project):
    project.replace("dependencies = []", 'dependencies = ["torch"]', SELECTOR)
    project.pip("install", "-e", "torch-selector")
    assert project.torch == "2.14.1+cu126"


def test_building_every_package_gives_a_neutral_selector(box):
    box.on("gtx1080").project(init=["--selector"]).uv("sync")
    box.uv("build", "--all-packages")
    with tarfile.open(box.root / "dist" / "0_torch_selector-1.tar.gz") as sdist:
        assert not [name for name in sdist.getnames() if ".torch" in name]
    with zipfile.ZipFile(next(box.root.glob("dist/0_torch_selector*.whl"))) as wheel:
        assert b"Requires-Dist" not in wheel.read("0_torch_selector-1.dist-info/METADATA")


def test_backend_none_leaves_torch_to_the_default_index(project):
    project.uv("sync", HATCH_TORCH_BACKEND="none")
    assert "+" not in project.torch
    assert project.index.requests == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("metadata.hooks.torch]", 'metadata.hooks.torch]\nbakend = "cpu"', "'backend'"),
        ("dependencies = []", 'dependencies = ["torch @ file:///t.whl"]', "to a URL"),
    ],
)
def test_a_mistake_in_its_file_gets_one_message(project, old, new, words):
    project.replace(old, new, SELECTOR)
    before = project.files()
    output = project.uv("sync", status=None).output
    assert (output.count("hatch-torch: "), words in output) == (1, True), output
    assert "Traceback" not in output
    assert project.files() == before


@pytest.mark.main_job
def test_its_file_may_have_a_bom_and_crlf(project):
    project.write(SELECTOR, project.read(SELECTOR).replace("\n", "\r\n").encode("utf-8-sig"))
    project.uv("sync")
    assert project.torch == "2.14.1+cu126"

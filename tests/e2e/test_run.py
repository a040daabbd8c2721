"""`hatch-torch run`, in projects and for scripts."""

import json

import pytest

from support.installing import put, torch_like
from support.layouts import both_layouts
from support.wheels import StandIn

pytestmark = pytest.mark.usefixtures("no_name_of_torchs_index")
SHOW = (
    "import json, os, sys, torch\n"
    "override = os.environ.get('HSA_OVERRIDE_GFX_VERSION')\n"
    "print(json.dumps([torch.__version__, override, sys.argv[1:]]))\n"
)


def script(dependencies, more="", body=SHOW):
    lines = ["/// script", f"dependencies = {json.dumps(dependencies)}", *more.splitlines(), "///"]
    return "".join(f"# {line}\n" for line in lines) + body


def shown(box, *arguments, **options):
    return json.loads(box.ht("run", *arguments, **options).stdout)


@both_layouts
def test_a_project_gets_its_build_and_its_variables(box, init):
    box.on("rx6700").project(init=init).uv("lock")
    version, override, arguments = shown(box, "--quiet", "python", "-c", SHOW, "-h", "--offline")
    assert "+rocm" in version and (override, arguments) == ("10.3.0", ["-h", "--offline"])
    assert shown(box, "python", "-c", SHOW, HSA_OVERRIDE_GFX_VERSION="9.0.0")[1] == "9.0.0"


def test_an_environment_with_no_project_gets_its_variables_and_the_status_is_the_programs(box):
    box.on("rx6700").venv()
    box.ht("install", "--no-verify")
    assert shown(box, "python", "-c", SHOW, UV_PYTHON=None)[1] == "10.3.0"
    box.ht("run", "python", "-c", "raise SystemExit(7)", status=7)


@pytest.mark.main_job
def test_a_script_gets_each_machines_torch_and_stays_as_it_is(box):
    box.write("sub dir/helper.py", "")
    box.write("sub dir/train.py", script(["needs-vision"], body=f"import helper\n{SHOW}"))
    before = box.files()
    version, override, arguments = shown(box.on("rx6700"), "sub dir/train.py", "a b", "--help")
    assert "+rocm" in version and (override, arguments) == ("10.3.0", ["a b", "--help"])
    assert shown(box.on("gtx1080"), "sub dir/train.py")[:2] == ["2.14.1+cu126", None]
    assert box.files() == before
    assert not [path for path in box.default.requests if "rocm" in path]

    box.index.forget()
    box.default.forget()
    assert shown(box, "sub dir/train.py")[0] == "2.14.1+cu126"
    assert box.index.requests + box.default.requests == []


def test_a_scripts_own_settings_stand_but_for_its_stale_route(box):
    wheel = StandIn("private", "1.0", requires=("torchvision",), files={"private.py": ""})
    box.write(f"wheels/{wheel.filename}", wheel.content)
    more = (
        f'[[tool.uv.index]]\nname = "old"\nurl = "{box.index.url}/cu118"\nexplicit = true\n'
        f'[tool.uv.sources]\ntorch.index = "old"\nprivate.path = "wheels/{wheel.filename}"'
    )
    body = "import private, torchvision\nprint(torchvision.__version__)"
    text = script(["torch==2.12.1+cu118", "private"], more, body)
    box.write("train", text.replace("\n", "\r\n"))
    result = box.on("gtx1080").ht("run", "--with", "six", "--script", "train")
    assert result.stdout == "0.27.1+cu126\n" and "gives way" in result.stderr
    assert not [path for path in box.default.requests if "private" in path]


def test_a_script_that_needs_no_torch_is_left_to_uv(box):
    box.write("plain.py", script(["six"], body="import sys\nprint(sys.prefix)"))
    assert box.ht("run", "plain.py").stdout == box.uv("run", "plain.py").stdout
    assert box.index.requests == []


def test_a_script_for_which_no_build_runs_is_not_started(box):
    box.write("old.py", script(["torch==2.5.1"], body="print('started')"))
    result = box.on("rtx5090").ht("run", "old.py", status=1)
    assert "RTX 5090" in result.stderr and result.stdout == ""


BOTH = "import torch, torchvision\nprint(torch.__version__, torchvision.__version__)"


@pytest.mark.parametrize("dependencies", [["torch==2.12.1"], []], ids=["with torch", "without"])
def test_with_in_a_script_gets_this_machines_build(box, dependencies):
    box.write("s.py", script(dependencies, body=BOTH))
    torch, vision = box.on("rx7900").ht("run", "--with", "six,torchvision", "s.py").stdout.split()
    assert torch.startswith("2.12.1") == bool(dependencies)
    assert "+rocm" in torch and torch.partition("+")[2] == vision.partition("+")[2]


@both_layouts
def test_with_in_a_project_keeps_its_torch_unless_a_package_needs_another(box, init):
    box.on("gtx1080").project(["torch==2.13.0"], init=init)
    command = ["run", "--with", "needs-vision", "python", "-c", BOTH]
    assert box.ht(*command).stdout == "2.13.0+cu126 0.28.0+cu126\n"
    box.index.forget()
    assert box.ht(*command, UV_OFFLINE=1).stdout == "2.13.0+cu126 0.28.0+cu126\n"
    assert box.index.requests == []
    assert box.ht("run", "-wpins-torch", *command[1:]).stdout == "2.12.1+cu126 0.27.1+cu126\n"
    assert "torchvision" not in box.installed


def test_with_keeps_a_companys_own_torch(box):
    put(box, torch_like("2.13.0+acme1"))
    assert (
        shown(box, "--with", "needs-torch", "python", "-c", SHOW, UV_PYTHON=None)[0]
        == "2.13.0+acme1"
    )


def test_a_scripts_override_of_torch_decides_its_release(box):
    box.write(
        "s.py", script(["torch>=2.14"], '[tool.uv]\noverride-dependencies = ["torch==2.13.0"]')
    )
    assert shown(box.on("gtx1080"), "s.py")[0] == "2.13.0+cu126"


def test_a_scripts_environment_can_be_checked_once_it_has_run(box):
    box.on("gtx1080").write("s.py", script(["torch"]))
    check = [box.tool / "bin" / "verify-torch", "--static", "--python", "s.py"]
    assert "`hatch-torch run s.py` first" in box.run(*check, status=1).stderr
    box.ht("run", "s.py")
    assert "torch 2.14.1+cu126" in box.run(*check).stdout


def test_no_build_passes_over_the_rocm_that_needs_a_source_package(box):
    box.write("s.py", script(["torch"]))
    assert shown(box.on("rx7900"), "--no-build", "s.py")[0].endswith("+rocm7.2")


def test_explain_reads_a_script_unless_that_would_lose_its_settings(box):
    box.on("gtx1080").write("s.py", script(["pins-torch"]))
    explained = json.loads(box.ht("explain", "-r", "s.py", "--json").stdout)
    assert (explained["torch"], explained["backend"]) == ("2.12.1", "cu126")
    box.write("s.py", script(["acme-lib"], '[tool.uv]\nindex-url = "http://127.0.0.1:9/simple"'))
    assert "`index-url`" in box.ht("explain", "-r", "s.py", status=1).stderr


def test_a_script_runs_though_uv_keeps_no_environment(box):
    box.write("s.py", script(["torch"]))
    assert shown(box, "--no-cache", "--with", "needs-torch", "s.py")[0].endswith("+cpu")

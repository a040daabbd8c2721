"""`hatch-torch run`, in projects and for scripts."""

import json

import pytest

from support.wheels import StandIn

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


@pytest.mark.parametrize("init", [[], ["--shared-lock"]])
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

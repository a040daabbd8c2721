"""Names that programs rely on. Add to these lists, and never take from them."""

import inspect
import json
import zipfile

import pytest

import hatch_torch
from hatch_torch import forwarder, hooks
from hatch_torch.cli import verify
from hatch_torch.project import settings
from hatch_torch.project.shared_table import parse_shared_table

FIELDS = {
    "Gpu": "vendor name pci_id arch integrated",
    "Machine": "os arch python gpus libc os_version nvidia_driver jetson_l4t wsl rosetta "
    "gpus_hidden problems",
    "Choice": "backend torch index_url device env reasons warnings ruled_out bounds "
    "left_out extras",
    "Check": "id status detail fix",
    "Report": "verdict checks",
}
ATTRIBUTES = {"Machine": "platform to_json", "Choice": "label to_json warn", "Report": "ok to_json"}
FLAGS = {
    "init": "--shared-lock --hook-only --no-hook --convert --dry-run --offline --verbose",
    "remove": "--dry-run",
    "detect": "--capture --json",
    "explain": "--torch --requirement --constraint --python --channel --offline --json",
    "use": "BACKEND|FILE|auto",
    "sync": "--help",
    "run": "--help",
    "install": "--requirement --constraint --editable --python --channel --dry-run --no-verify "
    "--offline --json",
    "export": "--backend --python --output-file",
    "env": "--shell --json",
    "builds": "--gpu --torch --offline --json",
    "inspect": "--json",
    "libtorch": "--torch --offline --json",
}
CHOICE = "backend torch index device env reasons warnings ruled_out"
KEYS = {
    "detect": "format os arch python libc nvidia_driver wsl rosetta gpus_hidden gpus",
    "explain --offline": f"{CHOICE} holds machine tables",
    "libtorch --offline": f"{CHOICE} url commands cmake_prefix_path installed_prefix_path",
    "builds --offline": "gpu builds",
    "inspect torch.whl": "torch device sass ptx partial",
    "explain --offline --torch >=99": "error",
}


@pytest.mark.parametrize("name", FIELDS)
def test_the_named_tuples(name):
    kind = getattr(hatch_torch, name)
    assert issubclass(kind, tuple)
    assert " ".join(kind._fields) == FIELDS[name]
    assert set(ATTRIBUTES.get(name, "").split()) <= set(dir(kind))


def test_the_functions():
    assert {*FIELDS, "HatchTorchError", "choose", "detect", "ensure", "verify"} <= set(
        hatch_torch.__all__
    )
    machine = hatch_torch.Machine("linux", "x86_64", "3.12")
    assert hatch_torch.choose(machine, "==2.10.0", offline=True).label == "2.10.0+cpu"
    assert hatch_torch.choose(machine=machine, torch="2.10.0", offline=True).index_url
    assert isinstance(hatch_torch.detect(), hatch_torch.Machine)
    assert isinstance(hatch_torch.verify(require="gpu", static=True), hatch_torch.Report)


def test_the_names_that_committed_files_hold():
    assert hooks.TorchBuildHook.PLUGIN_NAME == hooks.TorchMetadataHook.PLUGIN_NAME == "torch"
    assert inspect.isfunction(forwarder.build_wheel)
    table = {"backend": "cpu", "index": "pypi", "backends": ["cpu"], "no-gpu": "error"}
    assert settings.from_table({**table, "packages": ["torch"]}).packages == ("torch",)
    table = {"format": 3, "also": ["cu118"], "prefer": {"linux-x86_64": "cu126"}}
    assert parse_shared_table(table).prefer == {"linux-x86_64": "cu126"}


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(cli, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert set(FLAGS[command].split()) <= set(capsys.readouterr().out.replace(",", "").split())


@pytest.mark.parametrize("command", KEYS)
def test_the_json_keys(cli, command):
    with zipfile.ZipFile("torch.whl", "w") as wheel:
        wheel.writestr("torch/lib/libtorch_cpu.so", "")
    answer = json.loads(cli(*command.split(), "--json", machine="gtx1080")[1].out)
    assert set(KEYS[command].split()) <= set(answer)
    if "builds" in answer:
        keys = "torch backend platform sass ptx gfx standing through"
        assert set(keys.split()) <= set(answer["builds"][0])


def test_verify_torchs_flags_and_keys(capsys):
    with pytest.raises(SystemExit, match="0"):
        verify.main(["--help"])
    flags = "--python --require --static --fix --yes --compile --cpp --offline --json"
    flags += " --verbose --version"
    assert set(flags.split()) <= set(capsys.readouterr().out.split())
    verify.main(["--json", "--static"])
    report = json.loads(capsys.readouterr().out)
    assert {"ok", "verdict", "checks"} <= set(report)
    assert set(FIELDS["Check"].split()) <= set(report["checks"][0])
    assert {"hardware", "driver", "access", "build", "import"} <= {
        c["id"] for c in report["checks"]
    }

"""The routes that the hook plans, from a project, a machine and a lock."""

import pytest

from hatch_torch import HatchTorchError
from hatch_torch.deliver.planner import plan_routes
from hatch_torch.deliver.uv_command import KEEP_VERSION, UvCommand
from hatch_torch.layouts.hook.invocation import Invocation
from hatch_torch.model.routes import Slot
from hatch_torch.project.remembered import choose_afresh
from support.locks import checkout, write_lock, write_project
from support.sandbox import machine_file
from support.server import send

LINUX, ARM, WINDOWS = (Slot(p, 12) for p in ("linux-x86_64", "linux-aarch64", "windows-x86_64"))


@pytest.fixture
def plan(index, monkeypatch):
    monkeypatch.setenv("HATCH_TORCH_INDEX", index.url)
    write_project(["torch"])

    def plan(machine, **locked):
        """With versions, also write the lock that the plan leads to."""
        monkeypatch.setenv("HATCH_TORCH_MACHINE", machine_file(machine))
        index.forget()
        here = checkout()
        made = plan_routes(here, UvCommand(Invocation()))
        if locked:
            write_lock(made, here.pythons, index, **locked)
        return made

    return plan


def backend(made, slot):
    return made.routes[slot].torch.index.url.rpartition("/")[2]


def test_a_first_plan_routes_this_platform_and_gives_other_linuxes_the_cpu(plan):
    made = plan("gtx1080")
    assert (made.choice.label, made.accepts) == ("2.14.1+cu126", ">=2.6.0")
    assert (backend(made, LINUX), backend(made, ARM)) == ("cu126", "cpu")
    assert {slot.platform for slot in made.routes} == {"linux-x86_64", "linux-aarch64"}


def test_a_lock_that_runs_here_is_reused_without_a_request(plan, index):
    first = plan("gtx1080", torch="2.12.1+cu126")
    again = plan("rtx3090")
    assert (again.routes, again.version) == (first.routes, first.version)
    assert (again.choice.label, index.requests) == ("2.12.1+cu126", [])


def test_a_lock_that_does_not_run_here_is_replaced_for_this_platform_alone(plan):
    first = plan("gtx1080", torch="2.12.1+cu126")
    again = plan("rtx5090")
    assert again.choice.label == "2.16.0+cu132"
    assert again.routes[ARM] == first.routes[ARM]


def test_use_auto_sets_the_lock_aside(plan):
    plan("gtx1080", torch="2.12.1+cu126")
    choose_afresh(".")
    assert plan("rtx3090").choice.label == "2.16.0+cu132"


def test_an_edit_keeps_the_backend_and_the_version(plan):
    first = plan("gtx1080", torch="2.10.0+cu126")
    write_project(["torch", "torchcodec"])
    again = plan("rtx3090")
    assert (again.choice.label, again.version != first.version) == ("2.10.0+cu126", True)
    assert again.routes[LINUX].get("torchcodec").spec == "<0.11,>=0.10"


def test_sync_pins_the_locked_version_across_a_change_of_backend(plan, monkeypatch):
    plan("gtx1080", torch="2.12.1+cu126")
    monkeypatch.setenv(KEEP_VERSION, "1")
    made = plan("rx7900")
    assert (made.choice.device, made.routes[LINUX].torch.spec) == ("rocm", "==2.12.1")
    assert made.version == "1+pinned"


def test_a_teammates_route_survives_an_edit_but_not_silently_a_fault(plan, index):
    theirs = plan("windows-rtx3090", torch="2.16.0+cu132").routes[WINDOWS]
    write_project(["torch>=2.4"])
    assert plan("rx7900").routes[WINDOWS] == theirs
    index.override = lambda handler: "cu132" in handler.path and send(handler, 401)
    with pytest.raises(HatchTorchError, match="401"):
        plan("rx7900")


def test_an_older_python_gets_the_backend_that_has_its_wheels(plan):
    write_project(["torch"], python=">=3.9")
    made = plan("rtx5090")
    assert backend(made, LINUX) == "cu132"
    assert backend(made, Slot("linux-x86_64", 9)).startswith("cu12")
    assert made.routes[Slot("linux-x86_64", 15)] == made.routes[Slot("linux-x86_64", 14)]


def test_a_companion_that_uv_paired_with_the_wrong_torch_is_bounded(plan):
    plan("cpu", torch="2.10.0+cpu", torchcodec="1.0.0+cpu")
    assert plan("cpu").routes[LINUX].get("torchcodec").spec == "<0.11,>=0.10"


def test_the_lock_gives_back_the_routes_that_were_written(plan):
    write_project(["torch"], python=">=3.9")
    made = plan("rx7900", torch="2.15.0+rocm7.14")
    here = checkout()
    assert here.locked_routes == made.routes
    assert here.locked_route.get("triton-rocm").installs_with_torch
    assert here.locked_torch.as_build(here.machine).label == "2.15.0+rocm7.14"

"""Run torch step by step in the checked environment, and keep the result of each step."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hatch_torch.catalog.gpus import AMD_INTEGRATED
from hatch_torch.catalog.stack import COMPANIONS, TRITON
from hatch_torch.verifier import child
from hatch_torch.verifier.variables import find_culprit
from hatch_torch.verifier.worker import Step, Worker

_INTEGRATED = re.compile(r"Radeon(\(TM\))? (\d+M )?Graphics|Intel\S* (UHD|Iris|Graphics|Arc\S* Gr)")
_COMPILING_PATIENCE = 5
_FIRST_KERNEL_PATIENCE = 3  # a driver may first compile PTX, and MIOpen its convolutions


class Device(NamedTuple):
    """A GPU as torch itself sees it."""

    name: str
    arch: str | None = None
    integrated: bool = False
    has_bfloat16: bool = True

    @property
    def is_integrated(self) -> bool:
        """Return whether it is integrated graphics, by torch's flag, its name or its chip."""
        by_name = _INTEGRATED.search(self.name) and not self.arch
        return bool(self.integrated or by_name or AMD_INTEGRATED.fullmatch(self.arch or ""))

    @property
    def half_precisions(self) -> list[str]:
        """Return the 16-bit types to test on it."""
        return ["float16", "bfloat16"] if self.has_bfloat16 else ["float16"]


class Work(NamedTuple):
    """The first step that failed on a device, or else the last."""

    step: Step
    what: str = "Work"
    only_under: tuple[str, str] | None = None  # the variable and the value that hid the others


@dataclass
class Trial:
    """The results of importing torch and computing with it."""

    torch: Step = field(default_factory=Step)
    imports: dict[str, Step] = field(default_factory=dict)  # of NumPy, the companions and triton
    listing: Step | None = None
    devices: dict[str, Device] = field(default_factory=dict)
    work: dict[str, Work] = field(default_factory=dict)  # by device, with the CPU first
    optimizer: Step | None = None
    compiled: dict[str, Step] = field(default_factory=dict)  # by device
    loaded_libraries: list[str] | None = None  # known only when all the work came out right

    @property
    def working(self) -> list[str]:
        """Return the GPUs on which the computations were right, which outweighs any table."""
        return [d for d in self.devices if d in self.work and not self.work[d].step.error]

    @property
    def driver_is_stuck(self) -> bool:
        """Return whether listing the GPUs crashed or hung.

        Nothing more can be tried then, since even a backward pass on the CPU calls the driver.
        """
        return bool(self.listing and self.listing.died)


def try_torch(worker: Worker, *, static: bool) -> Trial:
    """Import torch and the packages beside it. Unless `static`, also compute on every device."""
    trial = Trial(find_culprit(worker, worker.import_torch(), worker.import_torch))
    if trial.torch.error:
        return trial
    for name in worker.run(child.importable, ["numpy", *COMPANIONS, TRITON]).value or ():
        if name == "numpy":
            trial.imports[name] = worker.run(child.exchange_with_numpy)
        else:
            smoke_test = "" if static or name == TRITON else COMPANIONS[name].smoke_test
            trial.imports[name] = worker.run(child.import_package, name, smoke_test)
    if not static:
        _try_devices(worker, trial)
    return trial


def _try_devices(worker: Worker, trial: Trial) -> None:
    list_devices = partial(worker.run, child.list_devices)
    trial.listing = find_culprit(worker, list_devices(), list_devices)
    if trial.driver_is_stuck:
        return
    trial.devices = {place: Device(**found) for place, found in (trial.listing.value or {}).items()}
    trial.work["cpu"] = Work(worker.run(child.compute, "cpu"))
    if not trial.work["cpu"].step.error:
        trial.optimizer = worker.run(child.optimize, "cpu")
    for place, device in trial.devices.items():
        trial.work[place] = _work_on(worker, trial, place, device)
    if not trial.working:
        _try_amd_cards_alone(worker, trial)
    if trial.devices and not trial.working:
        place, device = next(iter(trial.devices.items()))
        work = trial.work[place]
        step = find_culprit(worker, work.step, lambda: _work_on(worker, trial, place, device).step)
        trial.work[place] = work._replace(step=step)
    if not any(work.step.error for work in trial.work.values()):
        trial.loaded_libraries = worker.run(child.loaded_libraries).value


def _work_on(worker: Worker, trial: Trial, place: str, device: Device) -> Work:
    work = Work(worker.run(child.compute, place, patience=_FIRST_KERNEL_PATIENCE))
    for precision in device.half_precisions:
        if not work.step.error:
            work = Work(worker.run(child.compute_in_half, place, precision), f"Work in {precision}")
    if not work.step.error and trial.optimizer and not trial.optimizer.error:
        work = Work(worker.run(child.optimize, place), "An optimizer step")
    if work.step.error:
        worker.retire()  # a failed kernel spoils the process for every device
    return work


def _try_amd_cards_alone(worker: Worker, trial: Trial) -> None:
    """Try each AMD card with the others hidden.

    rocBLAS gives up on all GPUs when it has no code for one of them.
    """
    variable = "HIP_VISIBLE_DEVICES"
    mask = os.environ.get(variable) or os.environ.get("CUDA_VISIBLE_DEVICES")
    names = mask.split(",") if mask else list(map(str, range(len(trial.devices))))
    if len({device.arch for device in trial.devices.values()}) < 2:
        return
    for (place, device), name in zip(trial.devices.items(), names, strict=False):
        if device.is_integrated or not (device.arch or "").startswith("gfx"):
            continue
        worker.restart_with({variable: name})
        work = _work_on(worker, trial, "cuda:0", device)
        if not work.step.error:
            trial.work[place] = work._replace(only_under=(variable, name))
        worker.retire()


def try_compiling(worker: Worker, trial: Trial) -> None:
    """Run torch.compile on one working GPU of each kind, or else on the CPU, and update `trial`."""
    if "cpu" not in trial.work or trial.work["cpu"].step.error:
        return
    one_of_each = {trial.devices[place]: place for place in reversed(trial.working)}
    variables = {
        # Nothing that is cached or switched off may stand in for the compiler.
        "TORCHINDUCTOR_CACHE_DIR": os.path.join(worker.scratch, "inductor"),
        "TRITON_CACHE_DIR": os.path.join(worker.scratch, "triton"),
        "TORCHDYNAMO_DISABLE": "0",
        "TORCH_COMPILE_DISABLE": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # or 100 MB stay behind in /tmp
    }
    worker.activity = "Running torch.compile"
    for place in sorted(one_of_each.values()) or ["cpu"]:
        mask = trial.work[place].only_under
        worker.restart_with({**variables, **dict([mask] if mask else [])})
        trial.compiled[place] = worker.run(
            child.compile_and_run, "cuda:0" if mask else place, patience=_COMPILING_PATIENCE
        )
    worker.retire()

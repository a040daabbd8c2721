"""The public functions."""

from __future__ import annotations

from hatch_torch.machine import Machine
from hatch_torch.results import Choice, Report


def detect() -> Machine:
    """This machine, or the one in the file that HATCH_TORCH_MACHINE names."""
    from hatch_torch.settings import load

    return load(None).find_machine()


def choose(machine: Machine | None = None, torch: str = "", *, offline: bool = False) -> Choice:
    """The newest build within the specifier `torch` that runs on `machine`.

    Honours the HATCH_TORCH_ variables. Raises HatchTorchError when nothing fits.
    """
    from hatch_torch.confirm import Chooser
    from hatch_torch.settings import load

    settings = load(None, offline=offline)
    return Chooser(settings).choose(machine or settings.find_machine(), settings.request(torch))


def verify(*, require: str | None = None, static: bool = False) -> Report:
    """Run the `verify-torch` checklist on this environment."""
    from hatch_torch.verifier.checklist import run

    return run(require=require, static=static)

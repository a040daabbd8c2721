"""Install the PyTorch build that really runs on this machine, and prove it.

The names in `__all__` are the public API. Every submodule is private, but for the name of
the build backend `hatch_torch.forwarder`.
"""

from hatch_torch.api import choose, detect, ensure, verify
from hatch_torch.base.errors import HatchTorchError
from hatch_torch.model.machine import Gpu, Machine
from hatch_torch.model.results import Check, Choice, Report

__all__ = [
    "Check",
    "Choice",
    "Gpu",
    "HatchTorchError",
    "Machine",
    "Report",
    "choose",
    "detect",
    "ensure",
    "verify",
]

"""Install the PyTorch build that really runs on this machine, and prove it.

The names in `__all__` are the public API. Every submodule is private, but for the name of
the build backend `hatch_torch.selector`.
"""

# Nothing loads before it is asked for, not even `typing`: a build compiles every module anew.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hatch_torch.api import choose, detect, verify
    from hatch_torch.errors import HatchTorchError
    from hatch_torch.machine import Gpu, Machine
    from hatch_torch.results import Check, Choice, Report
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            from hatch_torch import api, errors, machine, results

            return next(vars(m)[name] for m in (api, errors, machine, results) if name in vars(m))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Check",
    "Choice",
    "Gpu",
    "HatchTorchError",
    "Machine",
    "Report",
    "choose",
    "detect",
    "verify",
]

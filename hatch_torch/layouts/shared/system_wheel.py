"""A forwarder's wheel that points at the system's package, in place of a store."""

from __future__ import annotations

from pathlib import Path

from hatch_torch.base.errors import HatchTorchError
from hatch_torch.base.python import base_interpreter
from hatch_torch.environment import pointer
from hatch_torch.environment.environment import Environment
from hatch_torch.layouts.shared import startup, wheel
from hatch_torch.model import record
from hatch_torch.project.checkout import Checkout


def build(checkout: Checkout, name: str, decision: record.Record, output: str) -> str:
    """Write the wheel for `name` into the folder `output`, and return its name."""
    system = Environment.of(base_interpreter())
    if pointer.real_package(system, name) is None:
        raise HatchTorchError(
            f"The system's torch is kept, and {system.interpreter} has no {name} to go with it. "
            f"Install your vendor's {name} there, or choose another backend."
        )
    if name != "torch":
        return pointer.write_pointer(system, name, Path(output)).name

    module, own_files, commands = "_torch_auto_torch", {}, {}
    if "hatch-torch" not in checkout.lock:
        own_files = {f"{module}/tools/{n}": path.read_bytes() for path, n in wheel.tool_files()}
        own_files[f"{module}/__init__.py"] = Path(startup.__file__).read_bytes()
        own_files[f"{module}.pth"] = f"import {module}; {module}.offer_the_tools()\n".encode()
        commands = wheel.tool_commands(module)
    return pointer.write_pointer(
        system,
        name,
        Path(output),
        more_files=own_files,
        more_metadata={record.FILENAME: decision.dumps()},
        commands=commands,
    ).name

"""Run as a script, since torch can crash or hang. Reports each step as a marked JSON line."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

MARK = "@hatch-torch "


def _say(**event: Any) -> None:
    os.write(1, f"\n{MARK}{json.dumps(event, default=str)}\n".encode())


def _heartbeat() -> None:
    """A slow disk is no hang, as long as modules keep arriving."""
    while True:
        count = len(sys.modules)
        time.sleep(2)
        if len(sys.modules) != count:
            _say()


def _import_torch() -> dict[str, Any]:
    import torch

    try:  # unlike get_arch_list, this needs no device
        flags = torch._C._cuda_getArchFlags() or ""
    except (AttributeError, RuntimeError):
        flags = ""
    files = {name: vars(module).get("__file__") for name, module in _top_level()}
    return {"version": torch.__version__, "code": flags.split(), "modules": files}


def _top_level() -> list[tuple[str, Any]]:
    modules = list(sys.modules.items())
    return [(name, module) for name, module in modules if "." not in name and _is_plain(module)]


def _is_plain(module: Any) -> bool:
    return getattr(getattr(module, "__spec__", None), "has_location", False) is True


def _numpy() -> str:
    import numpy  # type: ignore[import-not-found,unused-ignore]
    import torch

    if torch.from_numpy(numpy.ones(2)).numpy().tolist() != [1, 1]:
        raise RuntimeError("wrong result from a round trip through NumPy")
    return str(numpy.__version__)


def _companion(name: str, smoke_test: str) -> str:
    module = import_module(name)
    if smoke_test:
        eval(smoke_test, {"torch": sys.modules["torch"], name: module})
    return str(getattr(module, "__version__", ""))


def _devices() -> dict[str, str]:
    import torch

    mps = getattr(torch.backends, "mps", None)
    if torch.version.cuda or getattr(torch.version, "hip", None):
        kind = "cuda"
    elif getattr(torch.version, "xpu", None):
        kind = "xpu"
    elif mps and mps.is_built():
        kind = "mps"
    else:
        return {}
    torch.empty(1, device=kind)  # raises the reason that is_available() keeps to itself
    if kind == "mps":
        return {"mps": "the Apple GPU"}
    api = getattr(torch, kind)
    count = api.device_count()
    # On a MIG slice the count can be 0 while tensors work.
    return {f"{kind}:{n}": api.get_device_name(n) for n in range(count)} or {f"{kind}:0": "a GPU"}


def _work(device: str, precision: str) -> dict[str, Any]:
    import torch

    def numbers(*shape: int) -> Any:
        # Small integers are exact even in TF32, and a period of 11 fits no shape here.
        values = torch.arange(torch.Size(shape).numel()) * 7 % 11 - 5
        return values.reshape(shape).to(getattr(torch, precision)).to(device).requires_grad_()

    left, right = numbers(48, 64), numbers(64, 32)
    image, kernel = numbers(2, 4, 16, 16), numbers(8, 4, 3, 3)
    product = left @ right
    _say()
    convolved = torch.nn.functional.conv2d(image, kernel)
    _say()
    (product.sum() + convolved.sum()).backward()
    gradients = torch.cat([tensor.grad.flatten() for tensor in (left, right, image, kernel)])
    results = {"matrix product": product, "convolution": convolved, "backward pass": gradients}
    return {name: result.detach().cpu().double() for name, result in results.items()}


def _compute(device: str) -> None:
    """The reference is the CPU's float64, which shares no kernel with any float32."""
    expected = _work("cpu", "float64")
    for name, result in _work(device, "float32").items():
        error = float((result - expected[name]).abs().max())
        if not error < 0.25:  # NaN fails too
            raise RuntimeError(f"wrong result: the {name} is off by {error:g} from the CPU's")


def main() -> None:
    plan = json.loads(sys.argv[1])
    sys.path[:] = plan["path"]
    faulthandler.enable()
    threading.Thread(target=_heartbeat, daemon=True).start()

    def step(name: str, action: Callable[[], Any]) -> Any:
        if name in plan["skip"]:
            return None
        _say(start=name)
        try:
            value = action()
        except BaseException:  # an import may even call sys.exit
            _say(end=name, error=traceback.format_exc().strip())
            return None
        _say(end=name, value=value)
        return value

    if not step("torch", _import_torch):
        return
    if find_spec("numpy"):
        step("numpy", _numpy)
    for name, smoke_test in plan["companions"].items():
        if (spec := find_spec(name)) and spec.has_location:  # an uninstall can leave a bare folder
            step(name, partial(_companion, name, "" if plan["static"] else smoke_test))
    if not plan["static"]:
        step("cpu", partial(_compute, "cpu"))
        for device in step("devices", _devices) or ():
            step(device, partial(_compute, device))


if __name__ == "__main__":
    main()
    os._exit(0)  # tearing torch down is slow, and proves nothing

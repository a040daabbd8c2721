"""Imports torch, and computes on the kind of device that is named. It is run as a script."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def try_torch(device: str) -> dict[str, Any]:
    """Return the fields of an Outcome. A torch that cannot be imported ends the process."""
    import torch

    try:
        code = (torch._C._cuda_getArchFlags() or "").split()
    except (AttributeError, RuntimeError):  # a build without CUDA
        code = []
    error = ""
    if device != "cpu":
        try:
            ones = torch.ones(2, 2, device="cuda" if device == "rocm" else device)
            if (ones @ ones).sum().item() != 8:
                error = "computes wrongly on the GPU"
        except Exception as failure:
            detail = str(failure).strip().partition("\n")[0]
            error = f"cannot compute on the GPU ({detail})"
    return {"error": error, "code": code, "has_computed": device != "cpu" and not error}


if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]
    print("\n" + json.dumps(try_torch(sys.argv[1])))

"""Makes real CPU torch report two CUDA devices, whose work the CPU does. Only hardware is faked.

Appended to torch/__init__.py. PRETEND names what goes wrong on the second device.
"""


def _pretend():
    import os

    import torch

    real_to, real_empty = torch.Tensor.to, torch.empty
    fault = os.environ.get("PRETEND", "")

    def to(tensor, target, *more, **options):
        if target == "cuda:1" and fault == "abort":
            os.abort()
        if target == "cuda:1" and fault not in ("", "wrong"):
            raise RuntimeError(fault)
        if str(target).startswith("cuda"):
            return tensor + (target == "cuda:1" and fault == "wrong")
        return real_to(tensor, target, *more, **options)

    torch.Tensor.to = to
    torch.empty = lambda *size, device=None, **options: real_empty(*size, **options)
    torch.version.cuda = "12.6"
    torch.cuda.device_count = lambda: 2
    torch.cuda.get_device_name = lambda number: f"Pretend GPU {number}"


_pretend()

"""Makes real CPU torch report GPUs, whose work the CPU does. Only hardware is faked.

Appended to torch/__init__.py. PRETEND is a JSON list of the GPUs. Each has a `name` and an `arch`,
and may have a `fault`: an error's text, "abort" or "wrong". With `only_in`, that needs a precision.
With `spoils_all`, it shows on every GPU for as long as this one is visible. With `in_mig`,
it is counted only until the driver starts.
"""


def _pretend():
    import builtins
    import json
    import os
    from types import SimpleNamespace

    import torch

    whole = builtins.int  # in torch's own module, `int` is a dtype

    gpus = json.loads(os.environ["PRETEND"])
    if mask := os.environ.get("HIP_VISIBLE_DEVICES"):
        gpus = [gpus[whole(number)] for number in mask.split(",")]
    real_to, real_conv2d = torch.Tensor.to, torch.nn.functional.conv2d

    def to(tensor, target, *more, **options):
        if not str(target).startswith("cuda"):
            return real_to(tensor, target, *more, **options)
        gpu = next((g for g in gpus if g.get("spoils_all")), gpus[whole(target.partition(":")[2])])
        precision = str(tensor.dtype).removeprefix("torch.")
        fault = gpu.get("fault") if gpu.get("only_in", precision) == precision else None
        if fault == "abort":
            os.abort()
        if fault not in (None, "wrong"):
            raise RuntimeError(fault)
        copy = tensor + (fault == "wrong")
        copy.is_on_a_gpu = True
        return copy

    def conv2d(image, kernel):
        """TF32 keeps ten bits of each intermediate value."""
        rounds = hasattr(image, "is_on_a_gpu") and torch.backends.cudnn.allow_tf32
        return real_conv2d(image, kernel) * (1 + 2**-7 * rounds)

    def matmul(left, right):
        """As MPS does, it gets the backward pass wrong for a gradient with stride 0."""
        product = left.mm(right)
        if hasattr(left, "is_on_a_gpu") and product.requires_grad:
            product.register_hook(lambda gradient: gradient * (0 not in gradient.stride()))
        return product

    def name(number):
        gpus[:] = [gpu for gpu in gpus if not gpu.get("in_mig")]
        return gpus[number]["name"]

    def properties(number):
        arch = gpus[number]["arch"]
        major, _, minor = arch.partition(".")
        if not minor:
            return SimpleNamespace(gcnArchName=arch)
        return SimpleNamespace(major=whole(major), minor=whole(minor))

    torch.Tensor.to, torch.nn.functional.conv2d = to, conv2d
    torch.Tensor.__matmul__ = matmul
    torch.cuda.device_count = lambda: len(gpus)
    torch.cuda.get_device_name = name
    torch.cuda.get_device_properties = properties


_pretend()

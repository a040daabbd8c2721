"""A sitecustomize that lets the stand-in cards compute: their work is done on the CPU.

Each tensor is first allocated on the card for real, so that a full, busy or masked card raises
torch's own error. On a card that torch has no code for, nothing is diverted, and the launch fails.
"""

import sys
from importlib.machinery import PathFinder


def divert(torch):
    def is_diverted(place):
        if not isinstance(place, str | torch.device) or not str(place).startswith("cuda"):
            return False
        number = torch.empty(1, device=place).device.index
        major, minor = torch.cuda.get_device_capability(number)
        return any(f"sm_{major}{older}" in torch.cuda.get_arch_list() for older in range(minor + 1))

    class OnTheCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            options = dict(options or {})
            if function is torch.Tensor.cuda:
                function, arguments = torch.Tensor.to, (arguments[0], "cuda")
            if function is torch.Tensor.to:
                arguments = ["cpu" if is_diverted(value) else value for value in arguments]
            if function is not torch.empty and is_diverted(options.get("device")):
                options["device"] = "cpu"
            return function(*arguments, **options)

    OnTheCpu().__enter__()


class AfterImportingTorch:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_divert(torch):
                execute(torch)
                if hasattr(torch, "overrides"):  # a stand-in wheel has nothing to divert
                    divert(torch)

            spec.loader.exec_module = execute_and_divert
        return spec


sys.meta_path.insert(0, AfterImportingTorch())

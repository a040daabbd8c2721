"""A stand-in NVIDIA driver, under the real probe and, if wanted, under real CUDA torch.

    Driver([GTX_1080, RTX_3090]).install(box)              # any Sandbox; needs only a C compiler
    Driver([RTX_3090], cuda_fault=803).install(cuda_box)   # with real torch; needs --driver

The sources in native/ say how far each part goes.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from support import tools

NATIVE = Path(__file__).with_name("native")
CUDA_TORCH = "2.14.1"
OUT_OF_MEMORY, BUSY = 2, 46  # CUDA's errors
NO_PERMISSION, LOST = 4, 15  # NVML's


@dataclass(frozen=True)
class Card:
    name: str
    device_id: str
    capability: str
    cuda_error: int = 0  # what an allocation on it returns
    nvml_error: int = 0  # what asking NVML for it returns

    def but(self, **changes):
        return replace(self, **changes)

    def __str__(self):
        return ",".join(map(str, vars(self).values())) + ";"


GTX_1080 = Card("NVIDIA GeForce GTX 1080", "1b80", "6.1")
RTX_3090 = Card("NVIDIA GeForce RTX 3090", "2204", "8.6")
RTX_5090 = Card("NVIDIA GeForce RTX 5090", "2b85", "12.0")
H100 = Card("NVIDIA H100 80GB HBM3", "2330", "9.0")


def missing_tools():
    """For real torch. The driver alone needs only the compiler."""
    missing = [] if shutil.which("cc") else ["a C compiler"]
    return missing if platform.machine() == "x86_64" else [*missing, "an x86_64 machine"]


def sources_key():
    return [(path.name, path.read_bytes()) for path in sorted(NATIVE.glob("*.*"))]


@cache
def libraries():
    def build(folder):
        def compile_to(name, source, *more):
            options = ["-shared", "-fPIC", "-Wall", "-Wl,-Bsymbolic", f"-Wl,-soname,{name}"]
            command = ["cc", *options, "-o", folder / name, NATIVE / source, *more]
            subprocess.run(command, check=True)

        compile_to("libnvidia-ml.so.1", "nvml.c")
        compile_to("libcuda.so.1", "cuda.c", "-ldl")
        compile_to("cudart.so", "cudart.c", folder / "libcuda.so.1", "-Wl,-rpath,$ORIGIN")
        compile_to("paths.so", "paths.c", "-ldl")
        (folder / "site").mkdir()
        shutil.copy(NATIVE / "computing.py", folder / "site" / "sitecustomize.py")
        smi = folder / "nvidia-smi"
        smi.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{NATIVE}/nvidia_smi.py" "$@"\n')
        smi.chmod(0o755)

    return tools.made_once("driver", [sources_key(), sys.executable], build)


@dataclass
class Driver:
    cards: list  # those that this process is given
    version: str = "580.95.05"
    cuda: int = 13000  # the newest CUDA that it runs, as cuDriverGetVersion spells it
    other_cards: tuple = ()  # the host has them too, and lists them first on its PCI bus
    container: bool = False
    has_pci_view: bool = True
    has_module_files: bool = True  # /sys/module/nvidia and /proc/driver/nvidia
    nvml_fault: int | str = ""  # what nvmlInit does: an error code, "hang" or "crash"
    cuda_fault: int | str = ""  # the same for cuInit

    @property
    def opens_devices(self):
        """Otherwise the real CUDA runtime is left to find the fault, and to word it."""
        return bool(self.cards) and not self.cuda_fault and self.cuda >= 13000

    def description(self):
        """The variables that the libraries read."""
        return {
            "STANDIN_CARDS": "".join(map(str, self.cards)),
            "STANDIN_DRIVER": self.version,
            "STANDIN_CUDA": str(self.cuda),
            "STANDIN_NVML_FAULT": str(self.nvml_fault),
            "STANDIN_CUDA_FAULT": str(self.cuda_fault),
        }

    def write_files(self, root):
        """What Linux shows of the cards and the kernel module."""
        files = {"dev/nvidiactl": ""}
        if self.container:
            files[".dockerenv"] = ""
        if self.has_module_files:
            files["sys/module/nvidia/version"] = f"{self.version}\n"
        for minor, card in enumerate([*self.other_cards, *self.cards]):
            address = f"0000:{minor + 1:02x}:00.0"
            if minor >= len(self.other_cards):
                files[f"dev/nvidia{minor}"] = ""
            if self.has_module_files:
                files[f"proc/driver/nvidia/gpus/{address}/information"] = (
                    f"Model: \t\t {card.name}\n"
                    f"GPU UUID: \t GPU-5ca1ab1e-0000-0000-0000-{minor:012}\n"
                    f"Bus Location: \t {address}\nDevice Minor: \t {minor}\n"
                )
            if self.has_pci_view:
                fields = {"class": "030000", "vendor": "10de", "device": card.device_id}
                for name, value in fields.items():
                    files[f"sys/bus/pci/devices/{address}/{name}"] = f"0x{value}\n"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        for device in root.glob("sys/bus/pci/devices/*"):
            (device / "driver").symlink_to("../../drivers/nvidia")

    def install(self, box):
        """From now on the sandbox's commands see this driver, and no Machine file."""
        root, folder = Path(tempfile.mkdtemp(dir=box.env["HOME"])), libraries()
        self.write_files(root)
        preloaded = ["paths.so", "cudart.so"] if self.opens_devices else ["paths.so"]
        box.env.pop("HATCH_TORCH_MACHINE", None)
        box.env.update(
            self.description(),
            STANDIN_ROOT=str(root),
            LD_LIBRARY_PATH=str(folder),
            LD_PRELOAD=":".join(str(folder / name) for name in preloaded),
            PYTHONPATH=str(folder / "site"),
            PATH=f"{folder}{os.pathsep}{box.env['PATH']}",
        )
        return box


def cuda_packages():
    """A site-packages of 5 GB: PyPI's torch for CUDA 13, its libraries and NumPy. Never edit it."""
    wanted = [f"torch=={CUDA_TORCH}", "numpy"]

    def install(folder):
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-cache"]
        subprocess.run([*uv, "--python", sys.executable, "--target", folder, *wanted], check=True)
        # Compiles the tenth of the modules that is ever imported.
        code = "import torch; torch.optim.SGD([torch.ones(1)]).step()"
        subprocess.run([sys.executable, "-ESc", code], cwd=folder, check=True, capture_output=True)

    return tools.made_once("cuda-site", wanted, install)


def link_cuda_packages(venv):
    """These are hard links, so delete or replace a file there, and never edit one in place."""
    (site,) = venv.glob("lib/*/site-packages")
    subprocess.run(["cp", "-al", f"{cuda_packages()}/.", site], check=True)

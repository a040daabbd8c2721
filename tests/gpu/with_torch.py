"""What checks.py needs torch for. It is a process of its own, so that it frees the GPU."""

import json
import platform
import re
import sys
from pathlib import Path

import torch


def describe():
    torch.cuda.init()
    devices = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    flags = " ".join(torch.cuda.get_arch_list())
    maps = Path("/proc/self/maps").read_text() if sys.platform == "linux" else ""
    libcuda = re.search(r"/libcuda\.so\.(\d{3}[.\d]+)", maps)
    # Windows' driver, which WSL2 uses too, spills into the host's memory.
    spills = sys.platform == "win32" or "microsoft" in platform.release().lower()
    found = {
        "version": torch.__version__.partition("+")[0],
        "backend": f"cu{torch.version.cuda.replace('.', '')}",
        "sass": [int(number) for number in re.findall(r"sm_(\d+)", flags)],
        "ptx": [int(number) for number in re.findall(r"compute_(\d+)", flags)],
        "devices": [device.name for device in devices],
        "libcuda": libcuda and libcuda[1],
        "shares_the_hosts_memory": spills or bool(devices[0].is_integrated),
    }
    print(json.dumps(found))


def fill():
    """Hold all of the first GPU's memory until stdin is closed."""
    blocks, size = [], 2**40
    while size >= 2**10:
        try:
            blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda:0"))
        except torch.cuda.OutOfMemoryError:
            size //= 2
    print("full", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    {"describe": describe, "fill": fill}[sys.argv[1]]()

"""Run as a script, since NVML can hang or crash. Prints what nvidia-smi's query would."""

import ctypes
import os
import sys

_OFF_THE_PATH = ("/usr/lib/wsl/lib", "/run/opengl-driver/lib")


def main() -> int:
    """Print a row for each card, and return 0 or NVML's error code.

    The arguments are the import path.
    """
    sys.path[:] = sys.argv[1:]
    import pynvml

    for folder in _OFF_THE_PATH:
        if os.path.exists(library := f"{folder}/libnvidia-ml.so.1"):
            ctypes.CDLL(library)  # once loaded, pynvml finds it by name

    def row(number: int) -> str:
        device = pynvml.nvmlDeviceGetHandleByIndex(number)
        name = pynvml.nvmlDeviceGetName(device)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(device)
        try:
            pci = f"0x{pynvml.nvmlDeviceGetPciInfo(device).pciDeviceId:08X}"
        except pynvml.NVMLError:  # a Jetson's GPU is not on the PCI bus
            pci = "[N/A]"
        return f"{name}, {pci}, {pynvml.nvmlSystemGetDriverVersion()}, {major}.{minor}"

    rows, errors = [], []
    try:
        pynvml.nvmlInit()
        for number in range(pynvml.nvmlDeviceGetCount()):
            try:
                rows.append(row(number))
            except pynvml.NVMLError as error:  # one card may be lost or denied, and the next work
                errors.append(error)
    except pynvml.NVMLError as error:
        errors.append(error)
    for line in (*rows, *(f"NVML: {error}" for error in errors)):
        print(line, flush=True)
    if rows or not errors:
        return 0
    return int(errors[0].value) % 256 or 1


if __name__ == "__main__":
    sys.exit(main())

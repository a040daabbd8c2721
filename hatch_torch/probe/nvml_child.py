"""Run as a script, since NVML can hang or crash. Prints what nvidia-smi's query would."""

import ctypes
import os
import sys

_OFF_THE_PATH = ("/usr/lib/wsl/lib", "/run/opengl-driver/lib")


def main() -> int:
    sys.path[:] = sys.argv[1:]
    import pynvml

    for folder in _OFF_THE_PATH:
        if os.path.exists(library := f"{folder}/libnvidia-ml.so.1"):
            ctypes.CDLL(library)  # once loaded, pynvml finds it by name
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        for number in range(pynvml.nvmlDeviceGetCount()):
            device = pynvml.nvmlDeviceGetHandleByIndex(number)
            name = pynvml.nvmlDeviceGetName(device)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(device)
            try:
                pci = f"0x{pynvml.nvmlDeviceGetPciInfo(device).pciDeviceId:08X}"
            except pynvml.NVMLError:  # a Jetson's GPU is not on the PCI bus
                pci = "[N/A]"
            print(f"{name}, {pci}, {driver}, {major}.{minor}", flush=True)
    except pynvml.NVMLError as error:
        print(f"NVML: {error}")
        return int(error.value) % 256 or 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

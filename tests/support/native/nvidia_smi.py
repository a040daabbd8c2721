"""nvidia-smi's --query-gpu, answered from the same description as the stand-in libraries."""

import os
import sys

if fault := os.environ["STANDIN_NVML_FAULT"]:
    print("Failed to initialize NVML")
    sys.exit(int(fault) if fault.isdigit() else 255)
if not os.environ["STANDIN_CARDS"]:
    print("No devices were found")
    sys.exit(6)

options = dict(word.split("=") for word in sys.argv[1:])
for card in os.environ["STANDIN_CARDS"].split(";")[:-1]:
    name, device_id, capability, *_ = card.split(",")
    fields = {
        "name": name,
        "pci.device_id": f"0x{device_id.upper()}10DE",
        "driver_version": os.environ["STANDIN_DRIVER"],
        "compute_cap": capability,
    }
    print(", ".join(fields[field] for field in options["--query-gpu"].split(",")))

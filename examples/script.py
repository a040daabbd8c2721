# /// script
# requires-python = ">=3.10"
# dependencies = ["torch>=2.4", "numpy"]
# ///
"""Run it with `hatch-torch run examples/script.py`."""

import torch

print(f"torch {torch.__version__} says that 6 x 7 is {torch.tensor(6) * 7}.")

import sys

import hatch_torch


def main() -> None:
    report = hatch_torch.ensure(">=2.4")
    if not report.ok:
        sys.exit(str(report))

    import torch  # only now

    print(f"torch {torch.__version__} says that 6 x 7 is {torch.tensor(6) * 7}.")

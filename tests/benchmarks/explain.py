"""`explain --offline`, against torchruntime's detection and choice."""

import subprocess

TORCHRUNTIME = (
    "from torchruntime.device_db import get_gpus;"
    "from torchruntime.platform_detection import get_torch_platform;"
    "get_torch_platform(get_gpus())"
)


def run(box, compare):
    subprocess.run([box.tool / "bin" / "pip", "install", "-qq", "torchruntime"], check=True)
    compare(
        "`explain --offline`, against torchruntime",
        1.0,
        lambda: box.ht("explain", "--offline"),
        lambda: box.run(box.tool / "bin" / "python", "-c", TORCHRUNTIME),
    )

"""Print the speed table of docs/how-it-works.md. Run it with the Python that tests/run.py made.

The two sides of each ratio take turns, so that the machine's mood touches both alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import tools, world
from support.sandbox import Sandbox, base_environment
from support.server import Index, Server, send
from support.wheels import RealWheel

PEERS = {
    "torchruntime": "from torchruntime.device_db import get_gpus;"
    "from torchruntime.platform_detection import get_torch_platform;"
    "get_torch_platform(get_gpus())",
    "light-the-torch": "from light_the_torch._cb import detect_compatible_computation_backends;"
    "detect_compatible_computation_backends()",
}


def compare(title, rounds, ours, theirs):
    times = {ours: [], theirs: []}
    for _ in range(rounds + 2):
        for action, seconds in times.items():
            started = time.perf_counter()
            action()
            seconds.append(time.perf_counter() - started)
    a, b = (statistics.median(seconds[2:]) for seconds in times.values())
    print(f"| {title} | {a * 1000:.0f} ms | {b * 1000:.0f} ms | {a / b:.2f} |", flush=True)


def real_syncs(box, rounds):
    indexes = {"PyPI's torch": "pypi"}
    if wheels := tools.cpu_wheels():
        indexes["CPU torch"] = Index({"cpu": [RealWheel(wheels[0])]}).url
    # Such as PYTHONDONTWRITEBYTECODE, which would slow every build.
    outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for number, (title, index) in enumerate(indexes.items()):
        real = box.elsewhere(f"real{number}/empty")
        real.env = {**outer, "PATH": box.env["PATH"], "HATCH_TORCH_INDEX": index}
        syncs(real, rounds, title)


def syncs(box, rounds, wheels="stand-ins"):
    plain = box.elsewhere("plain").project(["torch"], init=None)
    plain.uv("sync")
    for layout, init in (("hook", []), ("selector", ["--selector"])):
        ours = box.elsewhere(layout).project(["torch"], init=init)
        ours.uv("sync")
        ours.assert_idle()

        def both(*command, touch=False, ours=ours):
            def run(project):
                if touch:
                    (project.root / "pyproject.toml").touch()
                project.uv(*command, UV_OFFLINE="1")  # a slow index would flatter the ratio

            return lambda: run(ours), lambda: run(plain)

        case = f"{layout}, {wheels}"
        compare(f"Idle `uv sync`, {case}", rounds * 20, *both("sync"))
        compare(f"Idle `uv run`, {case}", rounds * 20, *both("run", "python", "-c", ""))
        compare(f"`uv sync` after a touch, {case}", rounds, *both("sync", touch=True))


def explain(box, rounds):
    python = box.tool / "bin" / "python"
    for name, code in {**PEERS, "`python -c pass`": "pass"}.items():
        compare(
            f"`explain --offline`, against {name}",
            rounds * 5,
            lambda: box.ht("explain", "--offline"),
            lambda code=code: box.run(python, "-c", code),
        )


def verify(box, rounds):
    wheels = [wheel for wheel in tools.cpu_wheels() if not wheel.name.startswith("torchvision")]
    if wheels:
        box.uv_pip("install", "--compile-bytecode", tools.build_product(), *wheels)
        compare(
            "`verify-torch`, against importing torch and NumPy",
            rounds,
            lambda: box.run(".venv/bin/verify-torch"),
            lambda: box.run(box.venv(), "-c", "import torch, numpy"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pypi", action="store_true", help="also sync real torch, of 3 GB")
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    real = map(RealWheel, tools.download("tools", *tools.BUILD_TOOLS))
    default = Index({"simple": [*real, *world.default_page()]}, missing=404)
    default.max_age = 600  # as the real ones allow
    index, proxy = Index(world.torch_pages()), Server(lambda handler: send(handler, 502))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-m", "venv", folder / "tool"], check=True)
        env = base_environment(folder, folder / "cache", f"{default.url}/simple", proxy.url)
        env["HATCH_TORCH_INDEX"] = index.url
        box = Sandbox(folder / "empty", env, folder / "tool", index, default)
        source = box.elsewhere("source")
        url = f"{source.product_repository()}@{source.git('rev-parse', 'HEAD').strip()}"
        subprocess.run([folder / "tool/bin/pip", "install", "-qq", url, *PEERS], check=True)
        print("| What | hatch-torch | Baseline | Ratio |\n|---|---|---|---|")
        for part in [real_syncs] * args.pypi + [syncs, explain, verify]:
            part(box, args.rounds)


if __name__ == "__main__":
    main()

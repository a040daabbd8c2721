"""Print the speed table of docs/how-it-works.md. Run it with the Python that tests/run.py made.

The two sides of each ratio take turns, so that the machine's mood touches both alike.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import tools, world
from support.sandbox import Sandbox, base_environment
from support.server import Index, Server, send
from support.wheels import RealWheel, StandIn

FILLERS = [f"filler-{number}" for number in range(50)]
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


def syncs(box, rounds):
    """Real torch brings about 10 packages, and a real project dozens more."""
    box.default.pages["simple"] += [StandIn(name, "1.0") for name in FILLERS]
    for size, more in (("torch alone", []), ("50 more packages", FILLERS)):
        syncs_of(box.elsewhere(f"{size}/empty"), rounds, size, ["torch", *more])


def syncs_of(box, rounds, size, dependencies):
    plain = box.elsewhere("plain").project(dependencies, init=None)
    plain.uv("sync")
    for layout, init in (("hook", []), ("selector", ["--selector"])):
        ours = box.elsewhere(layout).project(dependencies, init=init)
        ours.uv("sync")
        ours.assert_idle()

        def both(*command, touch=False, ours=ours):
            def run(project):
                if touch:
                    (project.root / "pyproject.toml").touch()
                project.uv(*command)

            return lambda: run(ours), lambda: run(plain)

        compare(f"`uv sync` with nothing to do, {layout}, {size}", rounds * 10, *both("sync"))
        compare(
            f"`uv run` with nothing to do, {layout}, {size}",
            rounds * 10,
            *both("run", "python", "-c", ""),
        )
        compare(f"`uv sync` after a touch, {layout}, {size}", rounds, *both("sync", touch=True))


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
        box.uv_pip("install", "--compile-bytecode", tools.product_wheel(), *wheels)
        compare(
            "`verify-torch`, against importing torch and NumPy",
            rounds,
            lambda: box.run(".venv/bin/verify-torch"),
            lambda: box.run(box.venv(), "-c", "import torch, numpy"),
        )


def main():
    parts = {part.__name__: part for part in (syncs, explain, verify)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    real = map(RealWheel, tools.download("tools", *tools.BUILD_TOOLS))
    default = Index({"simple": [*real, *world.default_page()]}, missing=404)
    default.max_age = 600  # as the real ones allow
    index, proxy = Index(world.torch_pages()), Server(lambda handler: send(handler, 502))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-m", "venv", folder / "tool"], check=True)
        install = [folder / "tool/bin/pip", "install", "-qq", tools.build_product(), *PEERS]
        subprocess.run(install, check=True)
        env = base_environment(folder, folder / "cache", f"{default.url}/simple", proxy.url)
        env["HATCH_TORCH_INDEX"] = index.url
        box = Sandbox(folder / "empty", env, folder / "tool", index, default)
        print("| What | hatch-torch | Baseline | Ratio |\n|---|---|---|---|")
        for name, part in parts.items():
            if args.only in (None, name):
                part(box, args.rounds)


if __name__ == "__main__":
    main()

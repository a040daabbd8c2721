"""Set up an environment under .work/ and run the tests. Needs only Python 3.10 or newer.

Arguments go to pytest. With --oldest first, the unit tier and the main job run on the oldest
supported tools, with each dependency at its floor.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_TOOLS = ["uv==0.9.30", "pip==23.2.1", "hatchling==1.27.0"]
TEST_TOOLS = ["filelock", "pytest", "pytest-xdist", "trustme"]


def installs(oldest):
    if not oldest:
        return [
            ["pip", "install", "-qq", "--upgrade", "pip"],
            ["pip", "install", "-qq", "--group", "dev", "--editable", "."],
        ]
    at_the_floors = ["--resolution=lowest-direct", "--reinstall", "--requirement=pyproject.toml"]
    return [
        ["pip", "install", "-qq", *OLDEST_TOOLS, *TEST_TOOLS, "--editable", "."],
        ["uv", "pip", "install", "-q", *at_the_floors],
    ]


def set_up(folder, oldest):
    """Returns the environment's Python. It is made anew only when its description changes."""
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    stamp = folder / "made-from"
    description = (ROOT / "pyproject.toml").read_bytes() + repr(installs(oldest)).encode()
    if not stamp.exists() or stamp.read_bytes() != description:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        env = {**os.environ, "VIRTUAL_ENV": str(folder)}
        for command in installs(oldest):
            subprocess.run([python, "-m", *command], cwd=ROOT, env=env, check=True)
        stamp.write_bytes(description)
    return python


def main():
    arguments = sys.argv[1:]
    oldest = arguments[:1] == ["--oldest"]
    if oldest:
        arguments[0:1] = ["-m", "unit or main_job"]
    python = set_up(ROOT / ".work" / ("oldest" if oldest else "dev"), oldest)
    return subprocess.call(
        [python, "-m", "pytest", "-q", "-n", "auto", "--dist", "loadgroup", *arguments], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main())

"""Set up an environment under .work/ and run the tests. Needs only Python 3.10 or newer.

Arguments go to pytest. With --oldest first, the main job runs on the oldest supported tools.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST = ["uv==0.9.30", "pip==23.2.1", "hatchling==1.27.0"]


def main() -> int:
    arguments = sys.argv[1:]
    oldest = arguments[:1] == ["--oldest"]
    folder = ROOT / ".work" / ("oldest" if oldest else "dev")
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    if oldest:
        installs = [[*OLDEST, "pytest", "pytest-xdist", "trustme", "--editable", "."]]
        arguments[0:1] = ["-m", "main_job"]
    else:
        installs = [["--upgrade", "pip"], ["--group", "dev", "--editable", "."]]
    commands = [["pip", "install", "-qq", *wanted] for wanted in installs]
    for command in (*commands, ["pytest", "-q", "-n", "auto", *arguments]):
        if status := subprocess.call([python, "-m", *command], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Adopt the example project, install it, run it, and end in verify-torch.

Needs only Python 3.10 or newer. Everything it makes goes into one folder.
"""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / ".work" / "example")
    sys.stdout.reconfigure(errors="backslashreplace")  # a log on Windows may lack a path's letters
    folder = parser.parse_args().folder.resolve()
    tools, project = folder / "tools", folder / "line-fit"
    scripts = tools / ("Scripts" if os.name == "nt" else "bin")
    python = scripts / ("python.exe" if os.name == "nt" else "python")
    env = {**os.environ, "PATH": f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}"}
    env.pop("VIRTUAL_ENV", None)
    if os.name == "nt" and not str(project).isascii():
        # hatchling writes an editable install's path in UTF-8, which older Pythons misread.
        env["PYTHONPATH"] = str(project / "src")

    venv.create(tools, with_pip=True, symlinks=os.name != "nt")
    shutil.copytree(ROOT / "examples" / "line-fit", project, dirs_exist_ok=True)
    need_uv = [] if shutil.which("uv") else ["uv"]
    status = 0
    for program, *arguments in (
        [str(python), "-m", "pip", "install", "--quiet", *need_uv, str(ROOT)],
        ["hatch-torch", "init"],
        ["uv", "sync", "--python", str(python)],
        ["uv", "run", "line-fit"],
        ["uv", "run", "verify-torch"],
    ):
        print("$", program, *arguments, flush=True)
        command = [shutil.which(program, path=env["PATH"]) or program, *arguments]
        status = subprocess.call(command, cwd=project, env=env) or status
        if status and arguments[-1] != "line-fit":  # if that fails, verify-torch says why
            break
    return status


if __name__ == "__main__":
    sys.exit(main())

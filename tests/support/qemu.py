"""An aarch64 CPython under qemu's user mode, on a machine that its system files describe."""

import platform
import shutil
import tempfile
from pathlib import Path

from support import conda, tools
from support.systems import RecordedSystem

QEMU = "qemu-aarch64-static"
ARM_PYTHON = "3.11"
_PACKAGES = [f"python={ARM_PYTHON}", "sysroot_linux-aarch64=2.28"]
# So that sys.executable can be started, with no help from the kernel's binfmt_misc.
_LAUNCHER = f'#!/bin/sh\nexec {QEMU} -0 "$0" "$(dirname "$(realpath "$0")")/python.elf" "$@"\n'


def missing_tools():
    missing = [name for name in (QEMU, "micromamba") if not shutil.which(name)]
    return missing if platform.system() == "Linux" else ["Linux"]


def prefix():
    def create(folder):
        conda.create(folder / "env", "linux-aarch64", *_PACKAGES, CONDA_OVERRIDE_GLIBC="2.28")
        python = folder / "env" / "bin" / f"python{ARM_PYTHON}"
        python.rename(python.with_name("python.elf"))
        python.write_text(_LAUNCHER)
        python.chmod(0o755)

    return tools.made_once("aarch64", [_PACKAGES, _LAUNCHER], create) / "env"


def python():
    return prefix() / "bin" / f"python{ARM_PYTHON}"


def play(box, system):
    """From now on uv uses the Arm Python, which sees the files of fixtures/systems/<system>.toml.

    qemu looks for every absolute path under QEMU_LD_PREFIX first.
    """
    root = Path(tempfile.mkdtemp(dir=box.env["HOME"]))
    for name in ("lib", "lib64"):
        (root / name).symlink_to(prefix() / "aarch64-conda-linux-gnu" / "sysroot" / "lib64")
    (root / "sys/bus/pci/devices").mkdir(parents=True)  # hides this machine's
    recorded = RecordedSystem.named(system)
    for name, content in {**recorded.files, **recorded.links}.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in recorded.links:
            path.symlink_to(content)
        else:
            path.write_text(content)
    box.env.pop("HATCH_TORCH_MACHINE", None)
    box.env.update(QEMU_LD_PREFIX=str(root), UV_PYTHON=str(python()))
    return box

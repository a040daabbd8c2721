"""Real wheels that the suite needs, fetched once with pip and kept under .work/."""

import importlib.metadata
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
HATCHLING = importlib.metadata.version("hatchling")
WORK = ROOT / ".work" / f"py3.{sys.version_info.minor}-hatchling{HATCHLING}"
BUILD_TOOLS = [
    *(f"{name}=={importlib.metadata.version(name)}" for name in ("hatchling", "pip", "packaging")),
    *("editables", "tomlkit", "tomli", "truststore", "nvidia-ml-py", "setuptools", "flit_core", "pdm-backend"),
    *("hatch-vcs", "hatch-requirements-txt"),
]
TORCH_NEEDS = [
    "filelock",
    "typing-extensions",
    "setuptools",
    "sympy",
    "networkx",
    "jinja2",
    "fsspec",
]


def download(name, *arguments):
    folder = WORK / name
    if not folder.is_dir():
        partial = WORK / f"{name}.partial"
        command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "-qqd", partial]
        subprocess.run([*command, *arguments], check=True, capture_output="--no-index" in arguments)
        partial.rename(folder)
    return sorted(folder.glob("*.whl"))


def build_product():
    from hatchling.builders.wheel import WheelBuilder

    shutil.rmtree(WORK / "product", ignore_errors=True)
    return next(WheelBuilder(str(ROOT)).build(directory=str(WORK / "product")))


def product_wheel():
    return next((WORK / "product").glob("*.whl"))


def patched_product(folder, member, old, new):
    """A copy of the product's wheel with one text replaced."""
    path = folder / product_wheel().name
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(product_wheel()) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name == member:
                assert old.encode() in data
                data = data.replace(old.encode(), new.encode())
            target.writestr(name, data)
    return path


def cpu_wheels():
    """torch 2.13.0+cpu and what it needs. PyPI has no such wheel for x86_64 Linux."""
    try:
        wheels = download("cpu", "--no-deps", "--no-index", "torch==2.13.0+cpu")
    except subprocess.CalledProcessError:
        return []
    wheels += download("torch-needs", *TORCH_NEEDS, "numpy", "pillow")
    return wheels + download("vision", "--no-deps", "torchvision==0.28.0")


def cuda_wheel():
    return download("cuda", "--no-deps", "torch==2.14.1")[0]

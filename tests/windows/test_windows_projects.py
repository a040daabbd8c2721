"""Each layout, from `init` to `remove`, in a folder with spaces and accents."""

import json
import zipfile

from support import driver, wine
from support.sandbox import HOOK_ONLY

NEW_CARD = driver.Driver([driver.RTX_5090], version="581.57")


def test_the_hook(windows):
    windows.project(["torch>=2.4", "torchvision"], init=None)
    windows.write("pyproject.toml", windows.read().replace("\n", "\r\n"))
    before = windows.files()
    windows.ht("init", *HOOK_ONLY)
    windows.uv("sync")
    assert (windows.torch, windows.installed["torchvision"]) == ("2.14.1+cu126", "0.29.2+cu126")
    assert windows.record["machine"]["nvidia_driver"] == "560.94"
    windows.uv("sync")  # uv reads a URL pin's metadata once more, when it first checks the lock
    windows.assert_idle(["run", "--locked", "python", "-V"])
    checks = windows.verify("--static", "--require", "cuda")
    assert {checks[name]["status"] for name in ("kernels", "record", "require")} == {"pass"}

    windows.with_adapters(wine.HYPER_V, nvml=NEW_CARD).ht("sync")
    assert windows.torch.startswith("2.14.1+cu13")

    windows.uv("build", "--wheel")
    (wheel,) = windows.root.glob("dist/*.whl")
    assert "hatch-torch" not in zipfile.Path(wheel, "demo-1.0.dist-info/METADATA").read_text()
    windows.ht("remove")
    assert windows.files()["pyproject.toml"] == before["pyproject.toml"]


def test_a_shared_lock(windows):
    windows.project(["torch<2.15", "torchvision"]).uv("lock")
    before = windows.files()
    for name in ("pyproject.toml", "uv.lock", "torch-auto/torch/pyproject.toml"):
        assert "\\" not in windows.read(name)  # teammates may be on Linux
    show = ["run", "--locked", "python", "-c", "import torch; print(torch.__version__)"]
    assert windows.uv(*show).stdout == "2.14.1+cu126\n"
    assert windows.installed["torchvision"] == "0.29.2+cu126"
    assert windows.verify("--static", "--require", "cuda")["record"]["status"] == "pass"
    # Python 3.11 reads these in the code page, and some accents would stop it from starting.
    ours = windows.root.glob(".venv/Lib/*/_torch_auto_*.pth")
    assert [path.read_bytes().isascii() for path in ours] == [True, True]

    windows.with_adapters(wine.HYPER_V, nvml=NEW_CARD).ht("sync", "--locked")
    assert windows.uv(*show).stdout.startswith("2.14.1+cu13")
    windows.forget_environment()
    assert windows.uv(*show).stdout.startswith("2.14.1+cu13")
    windows.uv("sync")  # Wine gives a folder's last change as its birth, so .venv looks new again
    windows.assert_idle(["run", "--locked", "python", "-V"])
    assert windows.files() == before

    windows.uv("add", "torch==2.12.1")
    assert windows.torch.startswith("2.12.1+cu13")


def test_a_folder_as_the_index_though_its_url_lacks_a_slash(windows):
    for dist in windows.index.pages["cu126"]:
        if dist.filename == "torch-2.10.0+cu126-cp311-cp311-win_amd64.whl":
            windows.write(f"../wheels/cu126/{dist.filename}", dist.content)
    windows.env["HATCH_TORCH_INDEX"] = f"file://Z:{windows.root.parent}/wheels"
    assert json.loads(windows.ht("explain", "--json").stdout)["torch"] == "2.10.0"
    windows.project(init=HOOK_ONLY).uv("sync")
    assert windows.torch == "2.10.0+cu126"

"""`install`, `ensure`, `run` and `export`, under a folder with accents."""

from concurrent.futures import ThreadPoolExecutor

from support import tools


def test_install_by_uv_and_then_by_pip(windows):
    windows.uv_pip("install", "pip")
    windows.write("déps.txt", "torch==2.12.1+cu118\r\nneeds-vision\r\n".encode("utf-16"))
    windows.ht("install", "--no-verify", "-r", "déps.txt")
    assert windows.torch.startswith("2.12.1+cu12") or windows.torch.startswith("2.12.1+cu13")

    only_ours = windows.env["WINEPATH"].rpartition(";")[2]
    windows.env.update(HATCH_TORCH_BACKEND="cpu", WINEPATH=only_ours)
    result = windows.ht("install", "--no-verify", "torch==2.13.0")
    assert "Successfully installed" in result.stderr
    assert (windows.torch, windows.installed["torchvision"]) == ("2.13.0+cpu", "0.28.0+cpu")


def test_ensure_from_two_processes_and_with_torch_in_use(windows):
    windows.uv_pip("install", tools.product_wheel())
    call = [windows.venv(), "-c", "import hatch_torch; hatch_torch.ensure()"]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: windows.run(*call), range(2)))
    assert sum("Installing torch" in result.stderr for result in results) == 1
    torch = windows.torch
    in_use = "import torch, hatch_torch; print(hatch_torch.ensure('==2.12.1'))"
    assert "Restart Python" in windows.run(windows.venv(), "-Xutf8", "-c", in_use).stdout
    assert "+cu" in torch and windows.torch == torch


def test_a_script_gets_its_torch_its_arguments_and_its_status(windows):
    header = '# /// script\r\n# dependencies = ["torch"]\r\n# ///\r\n'
    body = "import sys, torch; print(torch.__version__, sys.argv[1:]); sys.exit(3)"
    windows.write("train.py", header + body)
    result = windows.ht("run", "train.py", "a b", status=3, LOCALAPPDATA=windows.root / "local")
    assert "+cu" in result.stdout and "['a b']" in result.stdout


def test_export(windows):
    windows.project(init=["--hook-only"]).ht("export", "-o", "out.txt")
    windows.uv_pip("install", "--require-hashes", "-r", "out.txt")
    assert "+cu" in windows.torch

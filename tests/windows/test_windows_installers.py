"""The hook sees the installer's arguments and pip's files as it does on Linux."""

EXTRAS = '[project.optional-dependencies]\nold = ["torchvision==0.24.1"]\n'


def test_pips_extras_and_its_ini_file(windows):
    windows.project(more=EXTRAS, init=["--hook-only", "--offline"])
    windows.write("limits.txt", "torch<2.11\r\n")
    windows.venv()
    windows.write(".venv/pip.ini", "[install]\r\nconstraint = limits.txt\r\n")
    windows.pip("install", ".", PIP_CONFIG_FILE=None)
    assert windows.torch.startswith("2.10.0+cu12")  # within the limit, and not held by the extra
    windows.pip("install", "--editable", ".[old]")
    assert windows.torch.startswith("2.9.1+cu12")


def test_uvs_constraints_are_found_from_the_users_folder_and_offline_means_it(windows):
    windows.project(more=EXTRAS, init=["--hook-only", "--offline"])
    windows.write("../limits é.txt", "torch==2.10.0\r\n")
    windows.uv_pip("install", "-c", "limits é.txt", "./my project", cwd="..")
    assert windows.torch.startswith("2.10.0+cu12")

    windows.index.forget()
    windows.uv_pip("install", "--offline", "--reinstall-package=demo", ".")
    assert windows.index.requests == []
    assert windows.torch.startswith("2.10.0+cu12")

"""--version, -v and --help."""

import importlib.metadata
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hatch_torch import HatchTorchError
from hatch_torch.base import log, processes
from hatch_torch.environment.environment import Environment
from support.sandbox import BIN


def run(program, *arguments, **env):
    command = [BIN / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})


@pytest.mark.parametrize("program", ["hatch-torch", "verify-torch"])
def test_version(program):
    version = importlib.metadata.version("hatch-torch")
    assert run(program, "--version").stdout == f"{program} {version}\n"


def test_sync_has_help_with_no_project_and_no_uv():
    result = run("hatch-torch", "sync", "--locked", "--help", PATH="")
    assert (result.returncode, "usage: hatch-torch sync" in result.stdout) == (0, True)


@pytest.mark.parametrize("words", [["-v", "explain"], ["explain", "--verbose"]], ids=str)
def test_verbose_logs_each_probe_and_request_and_leaves_stdout_alone(index, words):
    result = run("hatch-torch", *words, "--json", HATCH_TORCH_INDEX=index.url)
    assert "/proc/sys/kernel/osrelease: read" in result.stderr
    assert all(f"GET {index.url}{path}: " in result.stderr for path in index.requests)
    quiet = run("hatch-torch", "explain", "--json", HATCH_TORCH_INDEX=index.url)
    assert (quiet.stdout, quiet.stderr, bool(index.requests)) == (result.stdout, "", True)


def test_verify_torch_logs_its_child():
    assert "child.py" in run("verify-torch", "-v", "--static").stderr


def test_the_log_holds_no_secret(monkeypatch, capsys):
    for name in ("handlers", "propagate", "level"):  # so that they are put back
        logger = logging.getLogger("hatch_torch")
        monkeypatch.setattr(logger, name, getattr(logger, name))
    log.configure(verbose=True)
    url = "https://me:hunter2@host/whl?token=hunter2"
    processes.capture([sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", url], seconds=60)
    logged = capsys.readouterr().err
    assert (logged.count("host/whl"), "hunter2" in logged) == (2, False)


def test_another_interpreter_is_described_without_anything_of_ours():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    other = Environment.of("bare/bin/python")
    assert (Path(other.prefix).name, other.packages) == ("bare", {})
    assert other.marker_values == Environment.current().marker_values
    with pytest.raises(HatchTorchError, match="not a working Python"):
        Environment.of("bare/pyvenv.cfg")

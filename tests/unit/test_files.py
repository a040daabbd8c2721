"""An edited file stays the user's, and no input is read without a limit."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hatch_torch import HatchTorchError
from hatch_torch.base import files


def test_an_edited_file_keeps_its_mode_and_both_kinds_of_link(tmp_path):
    original = Path("original")
    original.write_text("a longer text")
    original.chmod(0o660)
    Path("symbolic").symlink_to(original)
    files.write("symbolic", "first")
    os.link(original, "hard")
    files.write("symbolic", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        ["original", "symbolic", "hard"], "new"
    )
    assert Path("symbolic").is_symlink() and stat.S_IMODE(original.stat().st_mode) == 0o660


def test_an_edited_file_looks_edited():
    Path("file").write_text("old")
    os.utime("file", (0, 0))
    files.write("file", "old")
    assert os.stat("file").st_mtime == 0
    files.write("file", "new")
    assert os.stat("file").st_mtime > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a file for another user")
@pytest.mark.parametrize("may_chown", [True, False])
def test_an_edited_file_keeps_its_owner(monkeypatch, may_chown):
    def refuse(*_):
        raise PermissionError

    Path("file").write_text("old")
    os.chown("file", 1234, 5678)
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    files.write("file", "new")
    status = os.stat("file")
    assert (status.st_uid, status.st_gid, Path("file").read_text()) == (1234, 5678, "new")


def test_a_pipe_is_written_to():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_text)
        files.write("pipe", "text")
    assert received.result() == "text" and Path("pipe").is_fifo()


def test_standard_output_is_written_to_wherever_it_leads():
    code = "from hatch_torch.base import files; files.write('/dev/stdout', 'text')"
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command) == b"text"
    Path("log").write_text("earlier ")
    with open("log", "ab") as log:
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_text() == "earlier text"


def test_an_endless_file_is_refused():
    with pytest.raises(HatchTorchError, match="larger than 32 MiB"):
        files.read_bytes("/dev/zero")


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_nesting_is_refused(depth):
    nested = "[" * depth + "1" + "]" * depth
    Path("deep.toml").write_text(f"key = {nested}")
    with pytest.raises(HatchTorchError, match="more than 100 levels"):
        files.read_toml("deep.toml")
    with pytest.raises(ValueError, match="more than 100 levels"):
        files.parse_json(nested)


def test_nesting_within_the_limit_is_read():
    assert str(files.parse_json("[" * 100 + "1" + "]" * 100)).count("[") == 100

"""A report as it is printed."""

from types import SimpleNamespace

import pytest

import hatch_torch
from hatch_torch import Check, Report
from hatch_torch.cli.verify import main
from support.site import Site

COMMAND = "`verify-torch --fix`"
REPORT = Report(
    "FAILED: It is broken.",
    (
        Check("hardware", "pass", "No GPU."),
        Check("driver", "skip", "None is needed."),
        Check("xformers", "warn", "It has lost its kernels. " * 5),
        Check("compute:cuda:0", "fail", "It is broken.", f"{'Now and ' * 4}then run {COMMAND}."),
    ),
)


def test_the_verdict_comes_first_and_then_what_needs_action():
    verdict, *lines = str(REPORT).splitlines()
    heads = [line.split()[1] for line in lines if line[:1].strip()]
    assert (verdict, heads) == (REPORT.verdict, ["compute:cuda:0", "xformers", "hardware"])


@pytest.mark.parametrize("width", range(30, 100, 7))
def test_it_fits_the_terminal_with_no_word_lost_and_commands_whole(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", "1000")
    words = str(REPORT).split()
    monkeypatch.setenv("COLUMNS", str(width))
    assert max(map(len, str(REPORT).splitlines())) <= width
    assert str(REPORT).split() == words
    assert COMMAND in str(REPORT)


def test_the_command_prints_the_same_and_skipped_checks_only_when_asked(capsys):
    folder = str(Site("env").prefix)
    assert main(["--python", folder]) == 1
    assert capsys.readouterr().out == f"{hatch_torch.verify(python=folder)}\n"
    assert "\nskip  import" not in str(hatch_torch.verify(python=folder))
    main(["--python", folder, "-v"])
    assert "\nskip  import" in capsys.readouterr().out


def test_a_notebook_shows_a_report_as_text():
    report, shown = Report("OK: it works", (Check("build", "pass", "It fits.", None),)), []
    report._repr_pretty_(SimpleNamespace(text=shown.append), cycle=False)
    assert shown == [str(report)] and shown[0].startswith("OK: it works")

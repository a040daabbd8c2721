"""`tests/run.py --gpu` passes on a sound driver, and each of its checks can fail."""

import re
import sys

from support import tools
from support.driver import GTX_1080, RTX_3090, Driver

RUN = tools.ROOT / "tests" / "run.py"


def outcomes(box, *names, status):
    log = box.run(".venv/bin/python", RUN, "--gpu", *names, status=status).stderr
    return dict(re.findall(r"(?m)^test_(\w+) .* \.\.\. (\w+)", log))


def test_it_passes_with_nothing_but_torch_installed(cuda_box):
    ours = (requirement.partition("=")[0] for requirement in tools.OUR_DEPENDENCIES)
    cuda_box.uv_pip("uninstall", "hatch-torch", *ours)
    cuda_box.default.forget()
    found = outcomes(Driver([RTX_3090]).install(cuda_box), status=0)
    assert list(found.values()) == ["ok"] * 9
    assert cuda_box.default.requests + cuda_box.index.requests == []


def test_it_fails_when_the_probe_misreads_the_machine(cuda_box):
    Driver([RTX_3090], version="590.48.01").install(cuda_box)
    cuda_box.env.update(Driver([GTX_1080]).description())  # the files still show the other
    found = outcomes(cuda_box, "Detect", "Choose", "Verify.test_healthy", status=1)
    assert {name for name, outcome in found.items() if outcome != "ok"} == {
        "the_cards_are_those_of_nvidia_smi",
        "the_driver_is_that_of_nvidia_smi",
        "this_torch_is_chosen_only_if_it_has_code_for_the_cards",
        "healthy",
    }


def test_it_never_passes_for_want_of_torch_or_a_gpu(box):
    assert "needs torch" in box.run(sys.executable, "-S", RUN, "--gpu", status=1).stderr
    box.write("torch.py", "")
    result = box.run(sys.executable, RUN, "--gpu", status=1, PYTHONPATH=".", PATH="")
    assert "nvidia-smi is not on PATH" in result.stderr

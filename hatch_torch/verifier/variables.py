"""Find the environment variable that breaks torch, by trying again without it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from hatch_torch.verifier.worker import Step, Worker

_READ_BY_TORCH = re.compile(
    r"(_?(PY)?TORCH\w*|ATEN|OMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|CUDA|CUBLAS|CUDNN|TRITON"
    r"|HIP|HSA|ROCBLAS|MIOPEN|OCL|ZE|SYCL|ONEAPI|LD|DYLD)_"
)
# The masks have checks of their own, and the rest only say where or what a toolkit is.
_HARMLESS = re.compile(r"_VISIBLE_DEVICES$|_AFFINITY_MASK$|_HOME$|^CUDA_PATH|N_VERSION$|A_VERSION$")
_MOST_TRIALS = 8


def suspects(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `env` that torch or a library beneath it reads."""
    names = [name for name in env if _READ_BY_TORCH.match(name) and not _HARMLESS.search(name)]
    return {name: env[name] for name in sorted(names) if env[name]}


def find_culprit(worker: Worker, failed: Step, again: Callable[[], Step]) -> Step:
    """Repeat a failed step without each suspect, and note in it the one whose absence cures it."""
    names = list(suspects(os.environ))
    if not failed.error or failed.hung or not names:
        return failed

    def works_without(unset: list[str]) -> bool:
        worker.restart_with(dict.fromkeys(unset))
        works = not again().error
        worker.retire()
        return works

    if not works_without(names):
        return failed
    if len(names) > 1:
        names = next(([name] for name in names[:_MOST_TRIALS] if works_without([name])), names)
    return failed._replace(works_without=tuple(names))

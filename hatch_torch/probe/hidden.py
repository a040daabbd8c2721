"""Signs of GPUs that cannot be seen from here. Being a container is not one."""

from __future__ import annotations

import re

from hatch_torch.model import problems
from hatch_torch.model.problems import Problem
from hatch_torch.probe.system import System


def in_container(system: System) -> bool:
    names = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "ENROOT_PID")
    marks = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return any(name in system.env for name in names) or any(map(system.exists, marks))


def sign(system: System) -> Problem | None:
    passed_in = system.env.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
    if passed_in or "NVIDIA_REQUIRE_CUDA" in system.env:
        return problems.CUDA_IMAGE
    config = system.read(system.env.get("SLURM_CONF", "/etc/slurm/slurm.conf"))
    if config is not None:
        live = re.sub("#.*", "", config)
        cluster = bool(re.search(r"(?im)gres.*gpu|^\s*include\b", live))
    else:
        submitters = ("sbatch", "qsub", "bsub")
        cluster = "SLURM_JOB_ID" in system.env or any(map(system.which, submitters))
    return problems.LOGIN_NODE if cluster else None

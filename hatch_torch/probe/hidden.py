"""Signs of GPUs that cannot be seen from here. Being a container is not one."""

from __future__ import annotations

import re

from hatch_torch.model import problems
from hatch_torch.model.problems import Problem
from hatch_torch.probe.system import System

SLURM_CONFIG = "/etc/slurm/slurm.conf"
_CONTAINER_SIGNS = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "ENROOT_PID")
SIGNS = (*_CONTAINER_SIGNS, "NVIDIA_REQUIRE_CUDA", "SLURM_JOB_ID")  # whatever their values


def in_container(system: System) -> bool:
    """Return whether this process seems to run in a container."""
    marks = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return any(name in system.env for name in _CONTAINER_SIGNS) or any(map(system.exists, marks))


def names_gpus(system: System) -> bool:
    """Return whether NVIDIA_VISIBLE_DEVICES asks for any GPU, as CUDA images do."""
    return system.env.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")


def slurm_config(system: System) -> str:
    """Return the path of slurm.conf."""
    return system.env.get("SLURM_CONF", SLURM_CONFIG)


def may_have_gpus(config: str) -> bool:
    """Return whether a slurm.conf names GPUs, or includes a file that could."""
    return bool(re.search(r"(?im)gres.*gpu|^\s*include\b", re.sub("#.*", "", config)))


def sign(system: System) -> Problem | None:
    """Return a reason to think that there are unseen GPUs, such as a cluster's login node."""
    if names_gpus(system) or "NVIDIA_REQUIRE_CUDA" in system.env:
        return problems.CUDA_IMAGE
    config = system.read(slurm_config(system))
    if config is not None:
        cluster = may_have_gpus(config)
    else:
        submitters = ("sbatch", "qsub", "bsub")
        cluster = "SLURM_JOB_ID" in system.env or any(map(system.which, submitters))
    return problems.LOGIN_NODE if cluster else None

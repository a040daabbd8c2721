"""torch's GPU libraries, for an install in which another backend's index stays in use."""

from __future__ import annotations

from packaging.utils import canonicalize_name

from hatch_torch.environment.environment import Environment
from hatch_torch.project import stale
from hatch_torch.resolve.pinning import Pin
from hatch_torch.resolve.resolution import Resolution
from hatch_torch.resolve.stack import StackFiles


def pin_gpu_libraries(resolution: Resolution, environment: Environment) -> dict[str, Pin]:
    """Pin the libraries that the chosen torch needs to its own index, where that lists them.

    uv takes a name from the first index that has it, and the other backend's has other versions.
    """
    from hatch_torch.index import metadata  # HTTP and TLS, which are slow to import

    stack = StackFiles(resolution)
    pins: dict[str, Pin] = {}
    queue = [(stack.torch, frozenset(resolution.choice.extras))]
    for file, extras in queue:  # which grows
        for need in metadata.requirements(file):
            name = canonicalize_name(need.name)
            if not stale.is_brought_by_torch(name) or not environment.applies(need, extras):
                continue
            if found := stack.fitting(name, str(need.specifier)):
                if name not in pins or pins[name].file not in found:
                    pins[name] = Pin.to(found[0])
                if (reached := (pins[name].file or found[0], frozenset(need.extras))) not in queue:
                    queue.append(reached)
    return pins

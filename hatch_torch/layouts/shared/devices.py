"""The packages that differ from one build of torch to another."""

import re

from hatch_torch.catalog.stack import INDEX_ONLY, TRITONS

_NVIDIAS = re.compile(r"(nvidia|cuda)-.+")


def is_device_package(name: str) -> bool:
    """Return whether it is one of NVIDIA's or AMD's libraries, or a triton."""
    return any(pattern.fullmatch(name) for pattern in (_NVIDIAS, TRITONS, INDEX_ONLY))

"""A company's private packages, and the strangers who hold the same names on the default index.

Every test's sandbox fails if the default index was asked for one of `PRIVATE_NAMES`.
"""

import re

from support.wheels import StandIn

PRIVATE_NAMES = ("acme-core", "acme-lib", "acme-models", "acme-tools", "private")
STRANGERS_VERSION = "99.0"
# Spelled out here, so that the guard does not depend on the product's own list.
_ONLY_ON_TORCHS_INDEX = re.compile(r"(pytorch-)?triton-(rocm|xpu)|pytorch-triton|rocm(-sdk-.+)?")


def module(name, version, *requires):
    """Make a stand-in with one importable package."""
    files = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
    return StandIn(name, version, requires=requires, files=files)


def company_packages():
    return [
        module("acme-core", "1.0"),
        module("acme-tools", "1.0", "acme-core"),
        module("acme-lib", "1.0", "acme-core", "torch"),
        module("acme-models", "1.0", "acme-lib", "torchvision"),
    ]


def strangers_packages():
    return [module(name, STRANGERS_VERSION) for name in PRIVATE_NAMES]


def assert_no_private_name_was_asked(default_index):
    leaked = sorted(default_index.names_asked.intersection(PRIVATE_NAMES))
    assert not leaked, f"the default index was asked for private names: {leaked}"


def assert_no_name_of_torchs_index_was_asked(default_index):
    leaked = sorted(filter(_ONLY_ON_TORCHS_INDEX.fullmatch, default_index.names_asked))
    assert not leaked, f"the default index was asked for names of PyTorch's index: {leaked}"

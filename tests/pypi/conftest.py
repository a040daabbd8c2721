import pytest

from support.real_indexes import use_the_real_default_index


@pytest.fixture
def real(box):
    return use_the_real_default_index(box)

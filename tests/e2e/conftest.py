import pytest

from support import strangers
from support.installing import without_uv


@pytest.fixture(params=["uv", "pip"])
def either(request, box):
    """The sandbox, with one installer on hand."""
    return without_uv(box) if request.param == "pip" else box


@pytest.fixture
def no_name_of_torchs_index(box):
    """Fails a test in which the default index is asked for a name such as triton-rocm."""
    yield
    strangers.assert_no_name_of_torchs_index_was_asked(box.default)

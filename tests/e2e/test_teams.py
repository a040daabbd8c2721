"""What a team meets around `init`: other tools, other machines, and later changes."""

import pytest

POETRY = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'


@pytest.mark.parametrize("layout", [[], ["--shared-lock"]], ids=str)
@pytest.mark.parametrize("sign", ["poetry.lock", "[tool.poetry]"])
def test_a_poetry_project_is_refused_with_another_way(box, sign, layout):
    box.project(more=f"{sign}\n" * (sign != "poetry.lock"), backend=POETRY, init=None)
    if sign == "poetry.lock":
        box.write(sign, "")
    before = box.files()
    assert "verify-torch --fix" in box.ht("init", *layout, status=1).stderr
    assert box.files() == before


def test_the_selectors_name_is_never_asked_of_an_index(box):
    box.project(backend="").uv("lock")
    box.uv("lock", "--no-sources")
    box.pip("install", "--group", "torch-selector", status=None)
    assert box.default.requests
    assert not [path for path in box.default.requests if "selector" in path]

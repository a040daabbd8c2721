"""The records and Machine files that users stored with an earlier release open whole."""

import json

import pytest

from hatch_torch.model import record
from hatch_torch.model.machine_file import read_machine
from support.released import RELEASED


def test_a_released_record():
    text = (RELEASED / "5ee00be" / "record.json").read_text()
    assert json.loads(text).items() <= json.loads(record.loads(text).dumps()).items()


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/machines/*")), ids=lambda path: path.stem)
def test_a_released_machine_file(path):
    assert json.loads(json.dumps(read_machine(path).to_json())) == json.loads(path.read_text())

"""The files that earlier releases wrote, as fixtures/README.md describes them."""

import hashlib
import json
import re

from support import tools
from support.wheels import RealWheel

RELEASED = tools.ROOT / "fixtures" / "released"
_HASHED_WHEEL = re.compile(r'([^/"]+\.whl)", hash = "[^"]+"')


def restore(box, layout):
    """Put a released project, such as "5ee00be/hook", in the sandbox.

    Its URLs point at this test's servers.
    """
    box.default.pages["own"] = [RealWheel(tools.product_wheel())]
    servers = (box.index, box.index.store, box.default, box.default.store)
    box.write("src/demo/__init__.py", "")
    for path in filter(lambda path: path.is_file(), (RELEASED / layout).rglob("*")):
        name = str(path.relative_to(RELEASED / layout))
        text = path.read_text()
        for port, server in enumerate(servers, 1001):
            text = text.replace(f"http://127.0.0.1:{port}/", f"{server.url}/")
            text = text.replace(f'http://127.0.0.1:{port}"', f'{server.url}"')
        text = _HASHED_WHEEL.sub(_with_todays_hash, text)
        box.write(name.replace("dot-torch", ".torch").replace("uv-lock.toml", "uv.lock"), text)

    undo = json.loads(box.read(".torch/undo.json"))
    for name, entry in undo["files"].items():  # it vouches for each file by its hash
        assert entry["sha256"] == _sha256(RELEASED / layout / name)
        entry["sha256"] = _sha256(box.root / name)
    box.write(".torch/undo.json", json.dumps(undo))
    return box


def _with_todays_hash(found):
    """The wheels of hatch-torch and of what it needs are packed anew for the tests."""
    wheels = [tools.product_wheel(), *tools.build_tools().glob("*.whl")]
    wheel = next((wheel for wheel in wheels if wheel.name == found[1]), None)
    return f'{found[1]}", hash = "sha256:{_sha256(wheel)}"' if wheel else found[0]


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()

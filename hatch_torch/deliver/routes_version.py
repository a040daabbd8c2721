"""The version of the routes' package, which tells when the project's side of them has changed.

It is the format, a digest of the needs on the stack, and a digest of the other requirements.
Committed locks hold it, so any change to what is hashed fails their `--locked`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from hatch_torch.model.needs import name_of
from hatch_torch.model.versions import allows
from hatch_torch.project.checkout import Checkout
from hatch_torch.project.layout import ROUTES_FORMAT
from hatch_torch.resolve.graph.declared import parse_lines

# These equal no project's version, so the next build plans again.
PINNED = f"{ROUTES_FORMAT}+pinned"
PROVISIONAL = f"{ROUTES_FORMAT}+provisional"
UNSETTLED = (PINNED, PROVISIONAL)


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:10]


def _for_the_stack(checkout: Checkout) -> str:
    wanted = {f"{n.name}{n.spec};{n.marker};{n.extra};{n.hint}" for n in checkout.needs}
    return f"{ROUTES_FORMAT}+p{_digest([checkout.project.requires_python, *sorted(wanted)])}"


def _uv_setting(checkout: Checkout, key: str) -> list[str]:
    return list(map(str, checkout.project.workspace.get("tool", "uv", key) or []))


def current(checkout: Checkout) -> str:
    others = checkout.project.other_requirements
    if not others:
        return _for_the_stack(checkout)
    others += _uv_setting(checkout, "constraint-dependencies")
    others += _uv_setting(checkout, "override-dependencies")
    others += [f"{name}={url}" for name, url in checkout.settings.sources.items()]
    # So that a formatter changes nothing.
    plain = {"".join(line.lower().replace('"', "'").split()) for line in others}
    return f"{_for_the_stack(checkout)}.g{_digest(sorted(plain))}"


def stack_needs_changed(checkout: Checkout) -> bool:
    return (checkout.lock.routes_version or "").partition(".")[0] != _for_the_stack(checkout)


def project_changed(checkout: Checkout) -> bool:
    locked = checkout.lock.routes_version
    if locked == current(checkout):
        return False
    # Locks of older releases have no second digest, and stand for as long as uv would keep them.
    has_one_digest = locked == _for_the_stack(checkout) and not checkout.settings.sources
    return not (has_one_digest and _lock_meets_the_others(checkout))


def _lock_meets_the_others(checkout: Checkout) -> bool:
    overridden = set(map(name_of, _uv_setting(checkout, "override-dependencies")))
    for line in parse_lines(checkout.project.other_requirements):
        if line.name in overridden or not line.applies(checkout.slot):
            continue
        spec = str(line.requirement.specifier)
        entries = (entry for entry in checkout.lock.packages if entry["name"] == line.name)
        if not any("version" not in entry or allows(spec, entry["version"]) for entry in entries):
            return False
    return True

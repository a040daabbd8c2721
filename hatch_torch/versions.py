"""Release numbers as tuples. `packaging` is slow to import, so only specifiers load it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from hatch_torch.errors import HatchTorchError

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

Release = tuple[int, ...]
_LEADING = re.compile(r"\d+(?:\.\d+)*")


@cache
def release(text: str) -> Release:
    """The first dotted number in a text: (2, 14, 1) for '2.14.1+cu126'."""
    found = _LEADING.search(text)
    return tuple(map(int, found[0].split("."))) if found else ()


def dotted(number: Release) -> str:
    return ".".join(map(str, number))


def span(numbers: Iterable[Release]) -> str:
    ordered = sorted(set(numbers))
    first, last = dotted(ordered[0]), dotted(ordered[-1])
    return first if first == last else f"{first} to {last}"


@cache
def specifier(text: str) -> SpecifierSet:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        raise HatchTorchError(
            f"{text!r} is not a version specifier. Write one like '>=2.4' or '==2.12.1'."
        ) from None


def typed_specifier(text: str) -> str:
    """A specifier as people type it: 'torch>=2.4', '2.6.0' and '2.6' all work."""
    text = text.strip().lower().removeprefix("torch").strip()
    if _LEADING.match(text):
        text = f"=={text}.*" if re.fullmatch(r"\d+(\.\d+)?", text) else f"=={text}"
    return text and str(specifier(text))


def without_local(spec: str) -> str:
    return re.sub(r"\+[A-Za-z0-9._]+", "", spec)


@cache
def allows(spec: str, version: str) -> bool:
    return not spec or specifier(spec).contains(version, prereleases=True)


def both(*specs: str) -> str:
    """The intersection of specifiers, in one canonical spelling."""
    parts = {part.replace(" ", "") for spec in specs for part in spec.split(",")}
    return ",".join(sorted(parts - {""}))


@cache
def witness(spec: str) -> Release | None:
    """Some version that fits. If any does, one that is named or lies beside one must."""
    named = [(*release(part), 0, 0)[:3] for part in spec.split(",") if part]
    beside = [near for v in named for near in ((v[0], v[1] + 1, 0), (*v[:2], v[2] + 1), (*v, 1))]
    return next((v for v in (*named, *beside, (0, 0, 1)) if allows(spec, dotted(v))), None)

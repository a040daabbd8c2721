"""Write TOML values in one fixed style."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

_WIDEST_ARRAY = 70


def render_key(name: str) -> str:
    """Return a key, in quotes if it needs them."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else render(name)


def render(value: Any, *, wrap: bool = False) -> str:
    """Return a value on one line. With `wrap`, a long array gets a line for each item."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{render_key(key)} = {render(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        items = [render(item) for item in value]
        if wrap and len(", ".join(items)) > _WIDEST_ARRAY:
            return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
        return f"[{', '.join(items)}]"
    if isinstance(value, str) and value.isprintable():  # the common case, and tomlkit is slow
        return json.dumps(value, ensure_ascii=False)
    import tomlkit

    return str(tomlkit.item(value).as_string())


def render_tables(comment: str, tables: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a whole file, from its tables by their dotted names."""
    lines = [f"# {line}" for line in comment.splitlines()]
    for name, table in tables.items():
        lines += ["", f"[{name}]"]
        lines += [f"{render_key(key)} = {render(value, wrap=True)}" for key, value in table.items()]
    return "\n".join([*lines, ""])

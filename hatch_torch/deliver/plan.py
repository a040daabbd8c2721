"""What the hook hands to uv."""

from __future__ import annotations

from typing import NamedTuple

from hatch_torch.model.results import Choice
from hatch_torch.model.routes import Routes


class Plan(NamedTuple):
    choice: Choice
    routes: Routes
    version: str  # of the routes' package
    accepts: str  # the versions of torch that uv may end up with
    fell_back: str | None = None
    stepped_back: tuple[str, ...] = ()  # where other packages get less than plain uv would lock

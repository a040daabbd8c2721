"""The ways in which a project can carry hatch-torch."""

from __future__ import annotations

import enum

# uv walks a workspace in name order, and must meet the routes before anyone asks for torch.
SELECTOR_NAME = "0-torch-selector"
SELECTOR_FOLDER = "torch-selector"
# For the same reason, the generated package that carries the routes sorts before torch.
ROUTES_PACKAGE = "hatch-torch-backend"
ROUTES_FORMAT = 1
# An extra of that package that nothing asks for. It keeps the hardware's own bounds in the lock.
HARDWARE_EXTRA = "hardware"
# An empty one, which the platforms with no route ask for.
UNROUTED_EXTRA = "unrouted"
# And the member that forks a shared lock sorts first, like the selector.
ROUTES_MEMBER = "0-torch-routes"
OWN_NAMES = ("hatch-torch", ROUTES_PACKAGE, SELECTOR_NAME, ROUTES_MEMBER)


class Layout(enum.Enum):
    HOOK = "hook"  # in the project's own build
    SELECTOR = "selector"  # the hook, in a sub-project
    SHARED_LOCK = "shared lock"  # no hook, and a dependency group for each backend
    IN_PLACE = "in-place"  # no hook, and the project's own extra or group for each backend

    def __str__(self) -> str:
        return self.value

    @property
    def has_hook(self) -> bool:
        return self in (Layout.HOOK, Layout.SELECTOR)

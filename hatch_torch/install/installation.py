"""One install of a wishlist, from the choice to the installer's status."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hatch_torch.environment.environment import Environment
from hatch_torch.install import exclusive
from hatch_torch.install.delivery import Delivery
from hatch_torch.install.order import Order, OrderPlanner
from hatch_torch.project.settings import Settings
from hatch_torch.project.wishlist import Wishlist
from hatch_torch.resolve.of_wishlist import machine_for


class Installed(NamedTuple):
    order: Order
    status: int  # the installer's


def rehearse(
    wishlist: Wishlist,
    environment: Environment,
    settings: Settings,
    announce: Callable[[Order], None],
) -> Installed:
    """Changes nothing."""
    order = OrderPlanner(wishlist, environment, settings, machine_for(environment, settings)).plan()
    announce(order)
    return Installed(order, Delivery(order, wishlist, environment, settings).rehearse())


def install(
    wishlist: Wishlist,
    environment: Environment,
    settings: Settings,
    announce: Callable[[Order], None],
) -> Installed:
    """The caller holds the environment's lock, and read the environment while holding it."""
    resumes = exclusive.was_cut_short(environment)
    if resumes:
        exclusive.clear_the_remains(environment)
        environment = environment.read_again()
    order = OrderPlanner(wishlist, environment, settings, machine_for(environment, settings)).plan()
    announce(order)
    delivery, status = Delivery(order, wishlist, environment, settings), 0
    if not order.is_empty:
        exclusive.note_the_start(environment)
        status = delivery.carry_out()
    if not status and (resumes or (order.choice and "torch" in environment.packages)):
        status = delivery.clear_up()
    if not status:
        exclusive.note_the_end(environment)
    return Installed(order, status)

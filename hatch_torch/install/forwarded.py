"""`uv sync` for a shared lock's format 2, where uv cannot see a swapped card or a lost file."""

from __future__ import annotations

from collections.abc import Sequence

from hatch_torch.base.errors import Refusal
from hatch_torch.deliver import forward_store, shared_lock
from hatch_torch.model.results import Choice
from hatch_torch.project import forwarders
from hatch_torch.project.checkout import Checkout


def prepare(checkout: Checkout, words: Sequence[str]) -> Choice | None:
    """Make uv rebuild the forwarding packages, unless those installed are right."""
    try:
        choice = shared_lock.pick(checkout)
    except Refusal:
        if not checkout.torch_is_optional:
            raise
        forwarders.ask_again(checkout.project.root)  # the build refuses, if torch is asked for
        return None
    reinstalls = any(word.startswith("--reinstall") for word in words)
    if choice and (reinstalls or not _is_installed(choice, checkout)):
        forwarders.ask_again(checkout.project.root)
    return choice


def _is_installed(choice: Choice, checkout: Checkout) -> bool:
    environment = forward_store.environment_of(checkout.project.root)
    recorded = forward_store.installed_record(environment)
    if not recorded or (recorded.backend, recorded.machine) != (choice.backend, checkout.machine):
        return False
    stores = forward_store.installed_stores(environment)
    sites = {name: forward_store.site_in(store) for name, store in stores.items()}
    return all(site and any(site.glob("*.dist-info")) for site in sites.values())

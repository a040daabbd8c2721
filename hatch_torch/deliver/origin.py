"""Where hatch-torch itself came from. Its name is not registered, so anyone could take it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from hatch_torch.errors import HatchTorchError
from hatch_torch.wheels import normalized


def is_ours(requirement: str) -> bool:
    name = re.match(r"\s*([\w.-]*)", requirement)
    return bool(name and normalized(name[1]) == "hatch-torch")


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    if "ssh" in parts.scheme and ":" not in user:  # git@ is part of the address
        return url
    return url.replace(parts.netloc, host, 1) if user else url


def installed_from() -> str | None:
    """A direct reference to this installation's source, if it has one."""
    from importlib import metadata

    try:
        data = json.loads(metadata.distribution("hatch-torch").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return None
    url = _without_credentials(data["url"])
    if vcs := data.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}"
        url += f"@{vcs['requested_revision']}" if vcs.get("requested_revision") else ""
    url += f"#subdirectory={data['subdirectory']}" if data.get("subdirectory") else ""
    return f"hatch-torch @ {url}"


def for_install(build_requires: Iterable[str]) -> str:
    """The requirement that brings `verify-torch` into the project's environment.

    The project's own words come first: they are the same on every machine, and so is the lock.
    """
    written = next(filter(is_ours, build_requires), "")
    if url := re.search(r"@\s*([a-z][\w+]*://\S+)", written):
        return f"hatch-torch @ {_without_credentials(url[1])}"
    if found := installed_from() or written:
        return found
    raise HatchTorchError("Add hatch-torch to [build-system] requires; `hatch-torch init` does.")

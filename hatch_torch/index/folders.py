"""Wheels in local folders."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlsplit

from hatch_torch.index.wheels import File, parse_file


def local_path(url: str) -> Path | None:
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # with HTTP and TLS, which a reused lock never needs

    return Path(url2pathname(urlsplit(url).path))


def folder_files(folder: Path) -> list[File]:
    try:
        files = [parse_file(path.as_uri()) for path in sorted(folder.resolve().iterdir())]
    except OSError:
        return []
    return [file for file in files if file]

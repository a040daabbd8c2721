"""Reading a wheel index: the upstream layout, a flat listing, or a folder."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from hatch_torch import net
from hatch_torch.backends import PATTERN
from hatch_torch.errors import IndexFailure
from hatch_torch.wheels import File, parse_file

# Every alternative starts differently and stops at "<", which keeps matching linear.
_ANCHOR = re.compile(r"""<a\s((?:"[^"<]*"|'[^'<]*'|[^<>"']){1,4096})>""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""([\w-]{1,40})(?:\s?=\s?(?:"([^"]*)"|'([^']*)'|([^\s"']+)))?""")
_SHA256 = re.compile(r"sha256=([0-9a-f]{64})")


class Page(NamedTuple):
    files: list[File]
    flat: bool = False


def _anchors(text: str) -> Iterator[dict[str, str]]:
    for anchor in _ANCHOR.finditer(text):
        attributes = {
            name.lower(): html.unescape("".join(value))
            for name, *value in _ATTRIBUTE.findall(anchor[1])
        }
        if "href" in attributes:
            yield attributes


def parse_listing(text: str, base: str) -> list[File]:
    files = []
    scheme = base.partition(":")[0]
    for anchor in _anchors(text):
        try:
            link = urljoin(base, anchor["href"].strip())
            url = net.public(link).replace(" ", "%20")
        except ValueError:
            continue
        # A URL goes into a requirement line, so it may hold nothing that would end one.
        if "data-yanked" in anchor or not re.fullmatch(rf"(https?|{scheme})://[!-~]+", url):
            continue
        digest = _SHA256.search(link.partition("#")[2])
        sidecar = anchor.get("data-core-metadata", anchor.get("data-dist-info-metadata"))
        if sidecar is not None:
            sidecar = found[1] if (found := _SHA256.search(sidecar)) else ""
        if file := parse_file(url, digest[1] if digest else "", sidecar):
            files.append(file)
    return files


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def folder_files(folder: Path) -> list[File]:
    try:
        files = [parse_file(path.as_uri()) for path in sorted(folder.resolve().iterdir())]
    except OSError:
        return []
    return [file for file in files if file]


def _read(url: str, *, strict: bool) -> list[File]:
    """A strict read expects files, so a page of anything else is an error."""
    if folder := local_path(url):
        page = folder / "index.html"
        if page.is_file():
            return parse_listing(page.read_text("utf-8", "replace"), url)
        return folder_files(folder)
    reply = net.get(url, {"Accept": "text/html"})
    if reply is None:
        return []
    text = reply.body.decode("utf-8", "replace")
    files = parse_listing(text, reply.url)
    if strict and not files and not re.search(r"\.whl|\.tar\.gz|links for", text, re.IGNORECASE):
        raise net.failure(url, "sent a page that is not a wheel listing")
    return files


class Reader:
    """Fetches each page once."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, str], Page] = {}
        self._flat: dict[str, list[File]] = {}
        self.failed: dict[str, IndexFailure] = {}  # so that a dead index is waited for only once

    def _fetch(self, index: str, name: str) -> Page:
        if index not in self._flat:
            if files := _read(f"{index}/{name}/", strict=True):
                return Page([file for file in files if file.name == name])
            upstream = self._pages.get((index, "torch"), Page([])).files
            if not upstream and (files := _read(f"{index}/", strict=False)):
                self._flat[index] = files
        files = self._flat.get(index, [])
        return Page([file for file in files if file.name == name], flat=bool(files))

    def prefetch(self, wanted: Iterable[tuple[str, str]]) -> None:
        missing = [key for key in dict.fromkeys(wanted) if key not in self._pages]
        for index, _ in missing:
            if index in self.failed:
                raise self.failed[index]
        try:
            pages = net.together([(key[0], partial(self._fetch, *key)) for key in missing])
        except IndexFailure as failure:
            self.failed.update((index, failure) for index, _ in missing)
            raise
        self._pages.update(zip(missing, pages, strict=True))

    def page(self, index: str, name: str) -> Page:
        self.prefetch([(index, name)])
        return self._pages[index, name]

    @property
    def saw_only_absence(self) -> bool:
        return bool(self._pages) and not any(page.files for page in self._pages.values())


def backends_at(base: str) -> list[str]:
    """The backends that an index's front page links to. Many mirrors have no such page."""
    if folder := local_path(base):
        names = [path.name for path in folder.glob("*")]
    else:
        try:
            reply = net.together([(base, partial(net.get, f"{base}/"))])[0]
        except IndexFailure:
            return []
        text = reply.body.decode("utf-8", "replace") if reply else ""
        names = [anchor["href"].rstrip("/").rpartition("/")[2] for anchor in _anchors(text)]
    return [name for name in names if re.fullmatch(PATTERN, name)]

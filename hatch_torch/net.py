"""HTTP with deadlines and size limits, netrc, proxies and a company's CA."""

from __future__ import annotations

import base64
import http.client
import netrc
import os
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from functools import cache
from typing import IO, NamedTuple, TypeVar
from urllib.parse import urlsplit

from hatch_torch.errors import IndexFailure

SILENCE_SECONDS = 6
PAGE_SECONDS = 15
PAGE_BYTES = 64 * 2**20

T = TypeVar("T")


class Reply(NamedTuple):
    url: str  # after redirects
    status: int
    body: bytes
    total: int  # the whole file's size, for a ranged reply


def public(url: str) -> str:
    """A URL without the parts that can hold credentials."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


class _Netrc(urllib.request.BaseHandler):
    """Looks each host up anew, so that a redirect never carries a password to another."""

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        path = os.environ.get("NETRC")
        if not path:
            paths = [os.path.expanduser(f"~/{name}") for name in (".netrc", "_netrc")]
            path = next(filter(os.path.exists, paths), paths[0])
        try:
            entry = netrc.netrc(path).authenticators(urlsplit(request.full_url).hostname or "")
        except (OSError, ValueError, netrc.NetrcParseError):  # its message would quote the file
            entry = None
        if entry:
            token = base64.b64encode(f"{entry[0]}:{entry[2]}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request

    https_request = http_request


@cache
def _opener() -> urllib.request.OpenerDirector:
    context = ssl.create_default_context()
    bundles = {os.environ.get(name, "") for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE")}
    for bundle in filter(os.path.isfile, bundles - {os.environ.get("SSL_CERT_FILE", "")}):
        context.load_verify_locations(bundle)
    opener = urllib.request.build_opener(_Netrc(), urllib.request.HTTPSHandler(context=context))
    opener.addheaders = [("User-Agent", "hatch-torch")]  # the file host refuses urllib's own
    return opener


def _attempt(url: str, headers: dict[str, str], spill: IO[bytes] | None) -> Reply:
    request = urllib.request.Request(url, headers=headers)
    deadline = time.monotonic() + PAGE_SECONDS
    with _opener().open(request, timeout=SILENCE_SECONDS) as response:
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        body = bytearray()
        while chunk := response.read1(2**20):
            if spill and response.status == 200:
                spill.write(chunk)
                continue
            body += chunk
            if len(body) > PAGE_BYTES:
                raise failure(url, f"sent more than {PAGE_BYTES // 2**20} MiB for one page")
            if time.monotonic() > deadline:
                raise too_slow(url)
        if response.length:
            raise http.client.IncompleteRead(b"")
        return Reply(
            response.url, response.status, bytes(body), int(total) if total.isdigit() else 0
        )


def get(
    url: str, headers: dict[str, str] | None = None, spill: IO[bytes] | None = None
) -> Reply | None:
    """None when the page is absent. A whole, unranged body goes to `spill`, if given."""
    for last_try in (False, True):
        try:
            return _attempt(url, headers or {}, spill)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code in (403, 404, 410):  # the PyTorch index says 403 for a missing page
                return None
            if error.code == 401:
                step = "Put its credentials in your netrc file."
                raise failure(url, "answered 401 Unauthorized", step) from None
            if last_try or error.code < 500:
                raise failure(url, f"answered HTTP {error.code}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = (
                getattr(error, "reason", error) if type(error) is urllib.error.URLError else error
            )
            if isinstance(cause, ssl.SSLCertVerificationError):
                step = "Name your company's CA bundle in SSL_CERT_FILE."
                raise failure(url, "has a certificate that is not trusted", step) from None
            if last_try or spill or not isinstance(cause, ConnectionResetError):
                # Other errors may quote a proxy's URL, password and all.
                detail = str(cause) if isinstance(cause, OSError) else type(cause).__name__
                raise failure(url, f"cannot be reached ({detail})") from None
    raise AssertionError("the last try returns or raises")


def failure(url: str, what: str, step: str = "") -> IndexFailure:
    step = step or "Try again later, or set HATCH_TORCH_INDEX to another mirror or to `pypi`."
    return IndexFailure(f"The index at {public(url)} {what}. {step}")


def too_slow(url: str) -> IndexFailure:
    return failure(url, f"did not finish answering within {PAGE_SECONDS} seconds")


def together(jobs: Sequence[tuple[str, Callable[[], T]]]) -> list[T]:
    """Run one job per URL at once, under one deadline.

    Sockets' timeouts do not cover name lookup or trickling headers, and an executor's threads
    would hold up the exit, hence bare daemon threads.
    """
    done: dict[int, T | Exception] = {}

    def work(number: int) -> None:
        try:
            done[number] = jobs[number][1]()
        except Exception as error:  # raised again below, in the caller's thread
            done[number] = error

    threads = [threading.Thread(target=work, args=(n,), daemon=True) for n in range(len(jobs))]
    deadline = time.monotonic() + PAGE_SECONDS
    for thread in threads:
        thread.start()
    results = []
    for number, thread in enumerate(threads):
        thread.join(max(0, deadline - time.monotonic()))
        result = done.get(number, too_slow(jobs[number][0]))
        if isinstance(result, Exception):
            raise result
        results.append(result)
    return results

"""HTTP with deadlines, size limits and retries; netrc, proxies and a company's CA."""

from __future__ import annotations

import base64
import email.utils
import http.client
import logging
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

import truststore

from hatch_torch.base.errors import IndexFailure

SILENCE_SECONDS = 6
PAGE_SECONDS = 15
PAGE_BYTES = 32 * 2**20
_RETRIES = 3  # after a server's error; a 429 is retried until the deadline
_FIRST_PAUSE = 0.25
_ABSENT = (403, 404, 410)  # the PyTorch index says 403 for a missing page

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    """A server's successful answer."""

    url: str  # after redirects
    status: int
    content_type: str
    body: bytes
    total: int  # the whole file's size, for a ranged reply


def public(url: str) -> str:
    """Return a URL without the parts that can hold credentials."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


class _Netrc(urllib.request.BaseHandler):
    """Adds credentials from netrc.

    Each host is looked up anew, so a redirect never carries a password to another.
    """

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


def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not context.get_ca_certs():
        # Only where Python has no store, since on Linux it reads the system's at each connection.
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    bundles = {os.environ.get(name, "") for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE")}
    for bundle in filter(os.path.isfile, bundles - {os.environ.get("SSL_CERT_FILE")}):
        context.load_verify_locations(bundle)
    return context


class _Https(urllib.request.HTTPSHandler):
    """Loads the certificates at the first connection that needs them, and only once."""

    _loading = threading.Lock()
    _tls: ssl.SSLContext | None = None

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        with self._loading:
            context = _Https._tls = _Https._tls or _tls()
        return self.do_open(http.client.HTTPSConnection, req, context=context)


@cache
def _opener() -> urllib.request.OpenerDirector:
    opener = urllib.request.build_opener(_Netrc(), _Https())
    opener.addheaders = [("User-Agent", "hatch-torch")]  # the file host refuses urllib's own
    return opener


def get(
    url: str,
    headers: dict[str, str] | None = None,
    spill: IO[bytes] | None = None,
    *,
    on_absence: Callable[[int], None] = lambda status: None,
) -> Reply | None:
    """Fetch a URL, with retries. Return None if it is absent, and raise IndexFailure on a fault.

    If `spill` is given, a whole file is written there and not kept in memory. `on_absence` is
    called with the status that said that the page is absent.
    """
    deadline = time.monotonic() + PAGE_SECONDS
    retry = 0
    while True:
        pause = _FIRST_PAUSE * 2**retry
        try:
            return _attempt(url, headers or {}, spill, deadline)
        except urllib.error.HTTPError as error:
            error.close()
            logger.debug("GET %s: %s", public(url), error.code)
            if error.code in _ABSENT:
                on_absence(error.code)
                return None
            fault = _refused(url, error.code)
            may_retry = error.code == 429 or (error.code >= 500 and retry < _RETRIES)
            pause = max(pause, _seconds_asked(error.headers.get("Retry-After", "")))
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            fault = _unreachable(url, cause)
            logger.debug("GET %s: %s", public(url), fault.cause)
            was_cut = isinstance(cause, (ConnectionResetError, http.client.IncompleteRead))
            may_retry = was_cut and not spill and retry < _RETRIES
        if not may_retry or time.monotonic() + pause > deadline:
            raise fault
        logger.debug("Trying again in %.2f seconds", pause)
        time.sleep(pause)
        retry += 1


def forbids_only_what_it_lacks(index: str) -> bool:
    """Return whether an index answers 403 for a missing page, and not for lack of credentials."""
    statuses: list[int] = []
    try:
        get(f"{index}/hatch-torch-no-such-package/", on_absence=statuses.append)
        return statuses == [403] and get(f"{index}/torch/") is not None
    except IndexFailure:
        return False


def _attempt(url: str, headers: dict[str, str], spill: IO[bytes] | None, deadline: float) -> Reply:
    request = urllib.request.Request(url, headers=headers)
    with _opener().open(request, timeout=SILENCE_SECONDS) as response:
        logger.debug("GET %s: %s", public(url), response.status)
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
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        return Reply(
            response.url,
            response.status,
            response.headers.get_content_type(),
            bytes(body),
            int(total) if total.isdecimal() else 0,
        )


def _seconds_asked(retry_after: str) -> float:
    """Return the pause that a Retry-After header asks for, as a number of seconds or as a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


def _refused(url: str, status: int) -> IndexFailure:
    if status == 401:
        return failure(url, "answered 401 Unauthorized", "Put its credentials in your netrc file.")
    return failure(url, f"answered HTTP {status}")


def _unreachable(url: str, cause: object) -> IndexFailure:
    if isinstance(cause, ssl.SSLCertVerificationError):
        step = "Name your company's CA bundle in SSL_CERT_FILE."
        return failure(url, "has a certificate that is not trusted", step)
    # Other errors may quote a proxy's URL, password and all.
    detail = str(cause) if isinstance(cause, OSError) else type(cause).__name__
    return failure(url, f"cannot be reached ({detail})")


def failure(url: str, what: str, step: str = "") -> IndexFailure:
    """Return the error for an index that did `what`, with a usual next step unless one is given."""
    step = step or "Try again later, or set HATCH_TORCH_INDEX to another mirror or to `pypi`."
    return IndexFailure(f"The index at {public(url)} {what}", step)


def too_slow(url: str) -> IndexFailure:
    """Return the error for a page that missed its deadline."""
    return failure(url, f"did not finish answering within {PAGE_SECONDS} seconds")


def together(jobs: Sequence[tuple[str, Callable[[], T]]]) -> list[T]:
    """Run jobs at once under one deadline, and return their results in order.

    Each job comes with its URL, for errors. A socket's timeout covers neither name lookup nor
    headers that trickle in, and an executor's threads would delay our exit, so daemon threads are
    used.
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

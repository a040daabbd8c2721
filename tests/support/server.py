"""Loopback servers: a wheel index with the PyTorch index's habits, and a proxy that refuses all."""

import contextlib
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


class Server:
    """Answers each request with `respond(handler)`, and logs it."""

    def __init__(self, respond, tls=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self):
                requests.append(unquote(self.path))
                with contextlib.suppress(OSError):  # clients hang up early
                    respond(self)

            do_GET = do_HEAD = do_POST = do_CONNECT = answer

            def log_message(self, *args):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, request, client_address):
                pass

        self.http = Listener(("127.0.0.1", 0), Handler)
        if tls:
            self.http.socket = tls.wrap_socket(self.http.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()


def send(handler, status, body=b"", headers=()):
    handler.send_response(status)
    for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
        handler.send_header(name, value)
    handler.end_headers()
    if handler.command != "HEAD":
        handler.wfile.write(body)


class Index:
    """`pages` maps a folder ("cu126", or "simple") to the distributions in it."""

    def __init__(self, pages, *, missing=403, tls=None):
        self.pages = {folder: list(dists) for folder, dists in pages.items()}
        self.missing = missing
        self.flat = False  # one listing per backend, as some mirrors have
        self.sidecars = True  # .metadata files
        self.without_sidecar = set()  # single files, by name
        self.without_hash = set()
        self.ranges = True
        self.max_age = 0
        self.upload_time = None  # which uv needs under `exclude-newer`
        self.upload_times = {}  # of single files, by name
        self.override = None  # a function of the handler that may answer in our place
        self.names_asked = set()  # of projects' pages. `forget` keeps these.
        self.front = Server(self._page, tls)
        self.store = Server(self._file, tls)
        self.url = self.front.url

    @property
    def requests(self):
        return self.front.requests + self.store.requests

    def forget(self):
        self.front.requests.clear()
        self.store.requests.clear()

    def close(self):
        self.front.close()
        self.store.close()

    def _page(self, handler):
        if self.override and self.override(handler) is not False:
            return
        parts = [part for part in urlsplit(handler.path).path.split("/") if part]
        if len(parts) == 2:
            self.names_asked.add(parts[1])
        if not parts:
            links = [f'<a href="{folder}/">{folder}</a>' for folder in self.pages]
        elif parts[0] == "files":
            return self._file(handler)
        elif len(parts) == (1 if self.flat else 2):
            dists = self.pages.get(parts[0], ())
            links = [self._link(parts[0], d) for d in dists if self.flat or d.name == parts[1]]
        else:
            links = []
        if not links:
            return send(handler, self.missing)
        body = "<!DOCTYPE html><html><body>\n" + "<br/>\n".join(links) + "\n</body></html>"
        headers = {"Content-Type": "text/html", "Cache-Control": f"max-age={self.max_age}"}
        send(handler, 200, body.encode() + b"\n<!--TIMESTAMP 1-->", headers)

    def _link(self, folder, dist):
        host = self.store.url if dist.name.startswith(("torch", "triton")) else ""
        href = f"{host}/files/{folder}/{quote(dist.filename)}"
        # The real index leaves some hashes out.
        if dist.name != "torchaudio" and dist.filename not in self.without_hash:
            href += f"#sha256={hashlib.sha256(dist.content).hexdigest()}"
        more = ""
        if self._has_sidecar(dist):
            more = f' data-core-metadata="sha256={hashlib.sha256(dist.metadata).hexdigest()}"'
        if uploaded := self.upload_times.get(dist.filename, self.upload_time):
            more += f' data-upload-time="{uploaded}"'
        if folder == "simple" and dist.python:
            more += f' data-requires-python="{dist.python.replace(">", "&gt;")}"'
        return f'<a href="{href}"{more}>{dist.filename}</a>'

    def _has_sidecar(self, dist):
        is_listed = self.sidecars and dist.filename not in self.without_sidecar
        return is_listed and dist.filename.endswith(".whl")

    def _file(self, handler):
        if self.override and self.override(handler) is not False:
            return
        if handler.headers.get("User-Agent", "").startswith("Python-urllib"):
            return send(handler, 403)
        folder, filename = unquote(urlsplit(handler.path).path).split("/")[-2:]
        wanted = filename.removesuffix(".metadata")
        dist = next((d for d in self.pages.get(folder, ()) if d.filename == wanted), None)
        if dist is None or (wanted != filename and not self._has_sidecar(dist)):
            return send(handler, self.missing)
        body = dist.content if wanted == filename else dist.metadata
        headers = {"Cache-Control": "max-age=31536000, immutable"}
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", handler.headers.get("Range", ""))
        if self.ranges:
            headers["Accept-Ranges"] = "bytes"
        if not (span and self.ranges):
            return send(handler, 200, body, headers)
        first = int(span[1]) if span[1] else max(0, len(body) - int(span[2]))
        last = min(int(span[2]), len(body) - 1) if span[1] and span[2] else len(body) - 1
        headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        send(handler, 206, body[first : last + 1], headers)

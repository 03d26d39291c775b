"""A page that shows a stream. The loop only keeps its newest frame; viewers' threads do all the work."""

from __future__ import annotations

import json
import logging
import secrets
import threading
import time
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from diffssr.core.errors import DiffssrError
from diffssr.live import pictures
from diffssr.live.overlap import Processed
from diffssr.live.status import Status, Summary
from diffssr.live.stream import Stream, ending

log = logging.getLogger(__name__)

FILES = {
    "/": ("preview.html", "text/html"),
    "/preview.css": ("preview.css", "text/css"),
    "/preview.js": ("preview.js", "text/javascript"),
}
PICTURES = {"/frame.jpg": "image/jpeg", "/still.png": "image/png", "/disparity.png": "image/png"}
STATUS_SECONDS = 0.25  # between two statuses, for a page and for /events
FAREWELL_SECONDS = 4.0  # a viewer that has not asked for this long is gone. A busy browser can take seconds
FAILURE_SECONDS = 1.0  # the least time that a failing run is served, so that a page of the last run finds it


class Encoded(NamedTuple):
    of: Processed
    body: bytes
    headers: dict[str, str]


class Preview(ThreadingHTTPServer):
    """Serves until its `with` block is left. Every open page is told how the stream ended before the server goes.

    It may start before there is a `stream`, so that a source that cannot be opened shows on the page too.
    """

    request_queue_size = 64  # every open page polls

    def __init__(self, address: str, stream: Stream | None = None) -> None:
        host, _, port = address.rpartition(":")
        if not port.isdecimal():
            raise DiffssrError(f"The preview's address {address} has no port. Give HOST:PORT, such as 0.0.0.0:8080.")
        try:
            super().__init__((host or "127.0.0.1", int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise DiffssrError(
                f"Cannot serve the preview at {address} ({error}). Give a free HOST:PORT in IPv4."
            ) from error
        self.stream = stream
        self.run = secrets.token_hex(8)  # tells a page that the program was restarted
        self._began = time.monotonic()
        self._viewers: dict[str, float] = {}  # when each last asked, until it has been told of the end
        self._told = threading.Condition()
        self.final: Status | None = None
        self._sheets = {half: pictures.Sheet() for half in (False, True)}
        self._encoded: dict[tuple[str, bool], Encoded] = {}
        self._encoding = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        log.info("Preview at http://%s:%d/", *self.server_address)

    def status(self, viewer: str | None = None) -> Status:
        """The server waits for a named `viewer` to hear of the end."""
        with self._told:
            now = time.monotonic()
            self._viewers = {name: when for name, when in self._viewers.items() if now - when < FAREWELL_SECONDS}
            if self.final:
                self._viewers.pop(viewer or "", None)
                self._told.notify_all()
                return self.final
            if viewer:
                self._viewers[viewer] = now
        return self.stream.status() if self.stream else Status(state="starting", detail="Opening the source.")

    def picture(self, path: str, *, of_still: bool = False, half: bool = False) -> Encoded | None:
        """Of the newest frame, or of the one in the last still. Each is encoded once for all viewers."""
        with self._encoding:
            still = self._encoded.get(("/still.png", False)) if of_still else None
            newest = self.stream.newest if self.stream else None
            if (frame := still.of if still else newest) is None:
                return None
            key = path, half and path == "/frame.jpg"
            if key not in self._encoded or self._encoded[key].of is not frame:
                self._encoded[key] = self._encode(frame, *key)
            return self._encoded[key]

    def _encode(self, frame: Processed, path: str, half: bool) -> Encoded:
        headers = {"X-Sequence": str(frame.arrival.sequence)}
        if path == "/disparity.png":
            image, matched = pictures.disparity(frame.pair)
            headers["X-Matched"] = f"{matched:.3f}"
        else:
            order = self.stream.order if self.stream else None
            detail: pictures.Detail = "exact" if path == "/still.png" else "half" if half else "quick"
            image = self._sheets[half].draw(frame.pair, frame.arrival.pair, frame.plan, order, detail)
            headers["X-Width"] = str(frame.pair.size.width)
            headers["X-Rows"] = "2" if order else "1"
        return Encoded(frame, pictures.encoded(image, Path(path).suffix), headers)

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A viewer went away.", exc_info=True)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        state, detail = ending(error)
        final = self.stream.status() if self.stream else Status(state=state, detail=detail)
        try:
            with self._told:
                self.final = final
                gone_in = max(self._viewers.values(), default=0) + FAREWELL_SECONDS - time.monotonic()
                self._told.wait_for(lambda: not self._viewers, gone_in)
            if final.state == "failed":
                time.sleep(max(self._began + FAILURE_SECONDS - time.monotonic(), 0))
        finally:
            self.shutdown()
            self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def do_GET(self) -> None:
        # A web page elsewhere could otherwise reach a loopback server by pointing its own name at it.
        own = str(self.server.server_address[0])
        if ip_address(own).is_loopback and urlsplit(f"//{self.headers['Host']}").hostname not in ("localhost", own):
            return self.send_error(HTTPStatus.FORBIDDEN)
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        if url.path in FILES:
            name, kind = FILES[url.path]
            return self._send(f"{kind}; charset=utf-8", Path(__file__).with_name(name).read_bytes())
        if url.path in PICTURES:
            return self._send_picture(url.path, query)
        if url.path == "/status.json":
            return self._send_json(self.server.status(*query.get("viewer", [])[:1]))
        if url.path == "/summary.json":
            return self._send_json(self.server.stream.summary() if self.server.stream else None)
        if url.path == "/events":
            return self._send_events()
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _send_picture(self, path: str, query: dict[str, list[str]]) -> None:
        if (picture := self.server.picture(path, of_still="still" in query, half="half" in query)) is None:
            return self._send(PICTURES[path], b"", HTTPStatus.SERVICE_UNAVAILABLE)
        if query.get("unless") == [picture.headers["X-Sequence"]]:
            return self._send(PICTURES[path], b"", HTTPStatus.NO_CONTENT)
        return self._send(PICTURES[path], picture.body, HTTPStatus.OK, picture.headers)

    def _send_json(self, figures: Status | Summary | None) -> None:
        if figures is None:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        return self._send("application/json", json.dumps(asdict(figures)).encode())

    def _send_events(self) -> None:
        self._begin("text/event-stream", HTTPStatus.OK, {})
        while True:
            status = self.server.status(viewer=str(self.client_address))
            self.wfile.write(f"retry: 1000\ndata: {json.dumps(asdict(status))}\n\n".encode())
            if status is self.server.final:
                return
            time.sleep(STATUS_SECONDS)

    def _send(
        self, kind: str, body: bytes, code: HTTPStatus = HTTPStatus.OK, headers: dict[str, str] | None = None
    ) -> None:
        self._begin(kind, code, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def _begin(self, kind: str, code: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(code)
        always = {"Cache-Control": "no-store", "Content-Security-Policy": "default-src 'self' data: blob:"}
        for name, value in {"Content-Type": kind, "X-Run": self.server.run, **always, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass

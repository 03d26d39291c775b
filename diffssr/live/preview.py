"""A page that shows a stream. The loop only keeps its newest frame; viewers' threads do all the work."""

from __future__ import annotations

import json
import logging
import threading
from dataclasses import asdict, replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from diffssr.core.errors import DiffssrError
from diffssr.live import pictures
from diffssr.live.overlap import Processed
from diffssr.live.status import Status
from diffssr.live.stream import Stream, ending

log = logging.getLogger(__name__)

FILES = {
    "/": ("preview.html", "text/html"),
    "/preview.css": ("preview.css", "text/css"),
    "/preview.js": ("preview.js", "text/javascript"),
}
PICTURES = {"/frame.jpg": "image/jpeg", "/still.png": "image/png", "/disparity.png": "image/png"}
STATUS_SECONDS, FAREWELL_SECONDS = 0.25, 2.0


class Encoded(NamedTuple):
    of: Processed
    body: bytes
    headers: dict[str, str]


class Preview(ThreadingHTTPServer):
    """Serves until its `with` block is left. Every open page is told how the stream ended before the server goes."""

    def __init__(self, address: str, stream: Stream) -> None:
        host, _, port = address.rpartition(":")
        if not port.isdecimal():
            raise DiffssrError(f"The preview's address {address} has no port. Give HOST:PORT, such as 0.0.0.0:8080.")
        try:
            super().__init__((host or "127.0.0.1", int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise DiffssrError(
                f"Cannot serve the preview at {address} ({error}). Give a free HOST:PORT in IPv4."
            ) from error
        self.stream, self.changed, self.listeners = stream, threading.Condition(), 0
        self.last_status: Status | None = None
        self._encoded: dict[str, Encoded] = {}
        self._encoding = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        log.info("Preview at http://%s:%d/", *self.server_address)

    def picture(self, path: str, *, of_still: bool = False) -> Encoded | None:
        """Of the newest frame, or of the one in the last still. Each is encoded once for all viewers."""
        with self._encoding:
            still = self._encoded.get("/still.png") if of_still else None
            if (frame := still.of if still else self.stream.newest) is None:
                return None
            if path not in self._encoded or self._encoded[path].of is not frame:
                self._encoded[path] = self._encode(path, frame)
            return self._encoded[path]

    def _encode(self, path: str, frame: Processed) -> Encoded:
        headers = {"X-Sequence": str(frame.arrival.sequence)}
        if path == "/disparity.png":
            image, matched = pictures.disparity(frame.pair)
            headers["X-Matched"] = f"{matched:.3f}"
        else:  # our pair above the bicubic one, so that a viewer always compares one moment
            rows = [frame.pair, *([self.stream.bicubic(frame.arrival.pair)] if self.stream.bicubic else [])]
            image, headers["X-Rows"] = pictures.sheet(*rows), str(len(rows))
        return Encoded(frame, pictures.encoded(image, Path(path).suffix), headers)

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A viewer went away.", exc_info=True)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        status = self.stream.status()
        if status.state != "failed" and (error or status.state != "ended"):
            state, detail = ending(error)
            status = replace(status, state=state, detail=detail, fps=0.0, latency_ms=None, stage_ms={})
        self.shutdown()
        with self.changed:
            self.last_status = status
            self.changed.notify_all()
            self.changed.wait_for(lambda: not self.listeners, FAREWELL_SECONDS)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def do_GET(self) -> None:
        # A web page elsewhere could otherwise reach a loopback server by pointing its own name at it.
        own = str(self.server.server_address[0])
        if ip_address(own).is_loopback and urlsplit(f"//{self.headers['Host']}").hostname not in ("localhost", own):
            return self.send_error(HTTPStatus.FORBIDDEN)
        url, stream = urlsplit(self.path), self.server.stream
        if url.path in FILES:
            name, kind = FILES[url.path]
            return self._send(f"{kind}; charset=utf-8", Path(__file__).with_name(name).read_bytes())
        if url.path in PICTURES:
            return self._send_picture(url.path, parse_qs(url.query))
        if url.path in ("/summary.json", "/status.json"):
            figures = stream.summary() if url.path == "/summary.json" else stream.status()
            return self._send("application/json", json.dumps(asdict(figures)).encode())
        if url.path == "/events":
            return self._send_events()
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _send_picture(self, path: str, query: dict[str, list[str]]) -> None:
        if (picture := self.server.picture(path, of_still="still" in query)) is None:
            return self._send(PICTURES[path], b"", HTTPStatus.SERVICE_UNAVAILABLE)
        if query.get("unless") == [picture.headers["X-Sequence"]]:
            return self._send(PICTURES[path], b"", HTTPStatus.NO_CONTENT)
        return self._send(PICTURES[path], picture.body, HTTPStatus.OK, picture.headers)

    def _send_events(self) -> None:
        """Pushed, as a browser slows the timers of a page in the background, which would then miss the end."""
        server = self.server
        with server.changed:
            server.listeners += 1
        try:
            self._begin("text/event-stream", HTTPStatus.OK, {})
            while True:
                last = server.last_status
                status = json.dumps(asdict(last or server.stream.status()))
                self.wfile.write(f"retry: 1000\ndata: {status}\n\n".encode())
                if last:
                    return
                with server.changed:
                    server.changed.wait_for(lambda: server.last_status, STATUS_SECONDS)
        finally:
            with server.changed:
                server.listeners -= 1
                server.changed.notify_all()

    def _send(
        self, kind: str, body: bytes, code: HTTPStatus = HTTPStatus.OK, headers: dict[str, str] | None = None
    ) -> None:
        self._begin(kind, code, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def _begin(self, kind: str, code: HTTPStatus, headers: dict[str, str]) -> None:
        self.send_response(code)
        always = {"Cache-Control": "no-store", "Content-Security-Policy": "default-src 'self' data: blob:"}
        for name, value in {"Content-Type": kind, **always, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass

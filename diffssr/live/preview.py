"""A page that shows the stream. The loop only leaves its newest frame here; viewers' threads do all the work."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.live.frame import Frame
from diffssr.live.status import Summary

log = logging.getLogger(__name__)


class Preview(ThreadingHTTPServer):
    def __init__(self, address: str, summary: Callable[[], Summary]) -> None:
        host, _, port = address.rpartition(":")
        try:
            super().__init__((host or "127.0.0.1", int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise DiffssrError(f"Cannot serve the preview at {address} ({error}). Give a free HOST:PORT.") from error
        self.summary = summary
        self._frame: Frame | None = None
        self._encoded, self._encoding = (-1, b""), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        log.info("Preview at http://%s:%d/", *self.server_address)

    def show(self, frame: Frame) -> None:
        self._frame = frame

    def jpeg(self) -> bytes:
        """Our pair above the bicubic pair, so that a viewer always compares one moment. Encoded once for all."""
        with self._encoding:
            frame = self._frame
            if frame and frame.small and frame.sequence != self._encoded[0]:
                lr = (frame.small.left, frame.small.right)
                bicubic = [cv2.resize(view, frame.pair.size, interpolation=cv2.INTER_CUBIC) for view in lr]
                sheet = np.vstack([np.hstack([frame.pair.left, frame.pair.right]), np.hstack(bicubic)])
                data = cv2.imencode(".jpg", cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 92))[1]
                self._encoded = frame.sequence, data.tobytes()
            return self._encoded[1]

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A viewer went away.", exc_info=True)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def do_GET(self) -> None:
        # A web page elsewhere could otherwise reach a loopback server by pointing its own name at it.
        private = ip_address(str(self.server.server_address[0])).is_loopback
        if private and urlsplit(f"//{self.headers['Host']}").hostname not in (
            "localhost",
            self.server.server_address[0],
        ):
            return self.send_error(HTTPStatus.FORBIDDEN)
        path = urlsplit(self.path).path
        if path == "/":
            return self._send("text/html; charset=utf-8", Path(__file__).with_name("preview.html").read_bytes())
        if path == "/frame.jpg":
            return self._send("image/jpeg", self.server.jpeg())
        if path == "/summary.json":
            return self._send("application/json", json.dumps(asdict(self.server.summary())).encode())
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK if body else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass

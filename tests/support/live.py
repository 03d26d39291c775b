"""Stand-ins for the live loop: runners that do no work, and cameras that a test plays."""

import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np

from diffssr import Runner, StereoPair

PATIENCE = 60  # seconds. Only a failing test waits this long


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Copying(Runner):
    scale, size, backend = 1, None, "test"

    def __init__(self, seconds=0, fail_after=10**6):
        self.seconds, self.left, self.closed = seconds, fail_after, 0

    def __call__(self, pair):
        time.sleep(self.seconds)
        self.left -= 1
        assert self.left >= 0, "the model broke"
        return StereoPair(pair.left.copy(), pair.right.copy())

    def close(self):
        self.closed += 1


class Showing:
    """An iterable that gives its `pair` 20 times a second. It stalls while that is None, and raises an exception."""

    def __init__(self, pair):
        self.pair = pair

    def __iter__(self):
        while (pair := self.pair) is not StopIteration:
            if isinstance(pair, BaseException):
                raise pair
            if pair is not None:
                yield pair
            time.sleep(0.05)


class Handed(queue.Queue):
    """An iterable of what the test puts, up to a None."""

    def __iter__(self):
        return iter(lambda: self.get(timeout=PATIENCE), None)


class NetworkCamera(ThreadingHTTPServer):
    """Motion JPEG on loopback, while `plugged` is set."""

    def __init__(self, pair, fps=10):
        super().__init__(("127.0.0.1", 0), _Sender)
        self.url, self.plugged, self.fps = f"http://127.0.0.1:{self.server_port}/", threading.Event(), fps
        self.jpeg = cv2.imencode(".jpg", np.hstack(pair.stacked())[..., ::-1])[1].tobytes()
        self.plugged.set()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.plugged.clear()
        self.shutdown()
        self.server_close()


class _Sender(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        self.send_response(200 if camera.plugged.is_set() else 503)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=next")
        self.end_headers()
        head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(camera.jpeg)}\r\n\r\n".encode()
        while camera.plugged.is_set():
            self.wfile.write(head + camera.jpeg + b"\r\n")
            time.sleep(1 / camera.fps)

    def log_message(self, *_):
        pass

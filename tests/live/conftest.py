import signal
import threading
import time
from itertools import count

import cv2
import numpy as np
import pytest

from diffssr.live import cameras, sources


@pytest.fixture
def ctrl_c():
    """A shell's background job ignores SIGINT, and so would we and what we start."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def usb(monkeypatch):
    """In place of V4L2. A picture is blue, and its green level is the tick of a 30 Hz clock that all cameras share."""

    class Device:
        opened, absent, lives, hang = [], set(), count(10**6), threading.Event()

        fourcc = "MJPG"

        def __init__(self, path, backend):
            self.path, self.settings, self.released, self.left = path, {}, False, next(Device.lives)
            self.opened.append(self)

        def isOpened(self):
            return self.path not in self.absent

        def set(self, key, value):
            self.settings[key] = value
            return True

        def get(self, key):
            if key == cv2.CAP_PROP_FOURCC:
                return float(cv2.VideoWriter.fourcc(*self.fourcc))
            return {cv2.CAP_PROP_FPS: 30, cv2.CAP_PROP_POS_MSEC: getattr(self, "tick", 0) / 30 * 1000}[key]

        def grab(self):
            self.tick, self.left = int(time.monotonic() * 30) + 1, self.left - 1
            time.sleep(max(self.tick / 30 - time.monotonic(), 0) + 0.6 * self.hang.is_set())
            return self.left >= 0 and not self.hang.is_set()

        def retrieve(self):
            return True, np.full((16, 32, 3), (255, self.tick % 250, 0), np.uint8)

        def release(self):
            self.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Device)
    monkeypatch.setattr(cameras, "_exists", lambda name, real=cameras._exists: name.startswith("/dev/") or real(name))
    monkeypatch.setattr(sources, "FIRST_WAIT", 0.01)
    yield Device
    assert all(device.released for device in Device.opened)

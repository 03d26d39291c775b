"""The loop's own work for a 640x360 pair: colour, split, rectify and both hand-overs, with no model or encoder."""

import logging
import resource
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from diffssr import Capture, Rectifier, Runner
from diffssr.live import cameras
from diffssr.live.frame import clock
from diffssr.live.sources import CameraSource
from diffssr.live.stream import Stream
from tests.support import making, rigs

FRAMES = 20_000


class Device:
    picture, left = np.hstack(making.drawn_pair(0, 640, 360).stacked()), FRAMES

    def grab(self):
        self.left -= 1
        return self.left >= 0

    def retrieve(self):
        return True, self.picture


class NoModel(Runner):
    scale, size, backend = 1, None, "none"

    def __call__(self, pair):
        return pair


cv2.setNumThreads(1)
camera = cameras.Camera("test", lambda: cameras._shots(Device(), clock), None, live=False, finite=True)
with tempfile.TemporaryDirectory() as scratch:
    logging.disable()  # the drawn pair does not fit the rig, which costs the same
    rig = Rectifier(rigs.write(Path(scratch), rigs.texts()["opencv xml in mm"]))
    with Stream(CameraSource([camera], Capture()), lambda _: NoModel(), rig, None) as stream:
        start = time.process_time()
        for frame in stream:
            if frame.sequence in (1000, FRAMES - 1):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(f"frame {frame.sequence}: peak memory {peak / 1e3:.0f} MB")
print(f"{1e3 * (time.process_time() - start) / FRAMES:.2f} ms of CPU time a pair, over all threads")

"""The loop's own CPU time for a 640x360 pair with a rig: everything but the engine, the driver and an encoder."""

import logging
import resource
import time

import cv2
import numpy as np

from diffssr import Capture, Rectifier
from diffssr.core.pair import Size
from diffssr.formats.graph import GraphSpec, Origin
from diffssr.graphs.contract import GraphRunner
from diffssr.live import cameras
from diffssr.live.frame import clock_ns
from diffssr.live.sources import CameraSource
from diffssr.live.stream import Stream
from diffssr.rig.alignment import judge
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.opened import OpenModel
from tests.support import making, rigs

FRAMES, SIZE = 3000, Size(640, 360)
SPEC = GraphSpec(SIZE, 2, "fp16", "uint8", Origin("none", "", 0), grids=True, noise_input=True)


class Device:
    """In place of V4L2, after its decoder."""

    def __init__(self, pair):
        self.picture, self.left = np.hstack(pair.stacked()), FRAMES

    def grab(self):
        self.left -= 1
        return self.left >= 0

    def retrieve(self):
        return True, self.picture

    def get(self, _):
        return 0


class Engine(GraphRunner):
    """Stands for an engine with grids. With `copies`, it also fills and empties its buffers as a real runner does."""

    def __init__(self, copies):
        super().__init__(SPEC, "none")
        self.copies = copies
        self.input, self.output = (np.full(SPEC.shape(scale), (1, 2, 3), np.uint8) for scale in (1, SPEC.scale))

    def bind(self, inputs):
        pass

    def infer(self, tensor):
        return self.launch(tensor)()

    def launch(self, tensor):
        if not self.copies:
            return lambda: self.output
        np.copyto(self.input, tensor)
        return self.output.copy


def measure(name, pair, rectifier, *, copies):
    camera = cameras.Camera(name, lambda: cameras._shots(Device(pair), clock_ns), None, live=False, finite=True)
    runner = FramedRunner(OpenModel.of_graph(Engine(copies)), rectifier, "after", None, 96)
    assert runner.fits(SIZE)
    with Stream(CameraSource([camera], Capture()), "none") as stream:
        stream.run(stream.connect(), rectifier, lambda: runner)
        start, peaks = time.process_time(), []
        for frame in stream:
            if frame.sequence in (FRAMES // 10, FRAMES - 1):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
        each = 1e3 * (time.process_time() - start) / FRAMES
    print(f"{name}: {each:.2f} CPU ms a pair, over all threads; peak memory {peaks[0]:.0f}, then {peaks[1]:.0f} MB")


cv2.setNumThreads(1)
logging.disable()  # the drawn pair does not fit the rig, which costs the same
rig = Rectifier.from_matrices(rigs.K[0], rigs.D[0], rigs.K[1], rigs.D[1], rigs.R, rigs.T)
colour = making.drawn_pair(0, *SIZE)
measure("colour", colour, rig, copies=False)
measure("grey", colour.greyed(), rig, copies=False)
measure("colour, with the engine runner's copies", colour, rig, copies=True)
began = time.process_time()
judge(colour, rig)
print(f"one check of the rig: {1e3 * (time.process_time() - began):.0f} ms")

"""The loop's own CPU time for a 640x360 pair with a rig: everything but the engine, the driver and an encoder."""

import logging
import resource
import time
from dataclasses import replace

import cv2
import numpy as np

from diffssr import Capture, Rectifier
from diffssr.core.pair import Size, fill
from diffssr.data.samples import sample_pair
from diffssr.formats.graph import GraphSpec, Origin
from diffssr.graphs.contract import GraphRunner
from diffssr.live import cameras, rigwatch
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

    def __init__(self, pair, frames):
        self.picture, self.left = np.hstack(pair.stacked()), frames

    def grab(self):
        self.left -= 1
        return self.left >= 0

    def retrieve(self):
        return True, self.picture

    def get(self, _):
        return 0


class Engine(GraphRunner):
    """Stands for an engine. With `copies`, it also fills and empties its buffers as a real runner does."""

    def __init__(self, copies, grids):
        super().__init__(replace(SPEC, grids=grids), "none")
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


def measure(name, pair, rectifier, *, copies=False, grids=True, frames=FRAMES):
    device = Device(pair, frames)
    camera = cameras.Camera(name, lambda: cameras._shots(device, clock_ns), None, live=False, finite=True)
    runner = FramedRunner(OpenModel.of(Engine(copies, grids), "none"), rectifier, "after", None, 96)
    assert runner.passes(SIZE) == 1
    with Stream(CameraSource([camera], Capture()), "none") as stream:
        stream.run(stream.connect(), rectifier, lambda: runner)
        start, peaks = time.process_time(), []
        for frame in stream:
            if frame.sequence in (frames // 10, frames - 1):
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
        each = 1e3 * (time.process_time() - start) / frames
    print(f"{name}: {each:.2f} CPU ms a pair, over all threads; peak memory {peaks[0]:.0f}, then {peaks[1]:.0f} MB")


cv2.setNumThreads(1)
rigwatch.SOON = rigwatch.INTERVAL = 3600  # its cost goes by the clock and not by the pair, so it is timed apart
logging.disable()  # the drawn pair does not fit the rig, which costs the same
rig = Rectifier.from_matrices(rigs.K[0], rigs.D[0], rigs.K[1], rigs.D[1], rigs.R, rigs.T)
colour = making.drawn_pair(0, *SIZE)
measure("colour", colour, rig)
measure("grey", colour.greyed(), rig)
measure("colour, with the engine runner's copies", colour, rig, copies=True)
measure("colour, after a graph with no grids", colour, rig, grids=False, frames=100)
photo = fill(sample_pair(), SIZE)
began = time.process_time()
assert judge(photo).state == "ok"
print(f"one check of a photograph's rows: {1e3 * (time.process_time() - began):.0f} CPU ms")

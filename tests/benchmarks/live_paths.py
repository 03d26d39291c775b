"""Measures one path for `live.py`, in whichever tree is on PYTHONPATH. It prints its figures as JSON.

The product runs unchanged but for ONNX Runtime, whose call only copies a ready picture, as an engine's runner does.
"""

import itertools
import json
import logging
import resource
import socket
import sys
import time
import timeit
import urllib.request
from functools import cache, partial

import cv2
import numpy as np
import onnxruntime

import diffssr
from diffssr.live import rigwatch

WARM_UP = 4  # pairs
FOOTAGE = np.load(sys.argv[2])
K, D = np.array([[440.0, 0, 424], [0, 440, 240], [0, 0, 1]]), np.array([-0.1, 0.02, 0.001, -0.001])
TURN = cv2.Rodrigues(np.array([0.006, 0.004, -0.003]))[0]
RIG = diffssr.Rectifier.from_matrices(K, D, K, D, TURN, np.array([-0.05, 0, 0]))
MODEL = {"model": "cam-x2", "backend": "onnxruntime", "rig": RIG}
# Each as its tree's manual gives it, with no network behind it.
RELEASE_X264 = "x264enc tune=zerolatency ! rtph264pay ! fakesink"
X264 = "video/x-raw,format=I420 ! x264enc tune=zerolatency speed-preset=ultrafast bitrate=20000 ! rtph264pay ! fakesink"


@cache
def upscaled(index, shape):
    size = 2 * shape[2], 2 * shape[1]
    views = FOOTAGE[index] if shape[3:] == (3,) else FOOTAGE[index, ..., 1]
    result = np.stack([cv2.resize(view, size, interpolation=cv2.INTER_CUBIC) for view in views])
    return result.reshape(2, *size[::-1], *shape[3:])


def free_the_engine():
    calls = itertools.count()

    def run(_session, _outputs, inputs):
        pictures = [upscaled(index, inputs["stereo"].shape) for index in range(len(FOOTAGE))]
        return pictures[next(calls) % len(FOOTAGE)].copy(), 0.0

    onnxruntime.InferenceSession.run = run


def cpu_seconds():
    """Of every thread, and of the pipelines that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Camera:
    """Gives each pair once the stream has handed on the last, so that none is dropped. It starts the clock."""

    def __init__(self, pairs, *, grey=False):
        self.pairs, self.stream, self.began = pairs, None, None
        self.footage = np.ascontiguousarray(FOOTAGE[..., 1]) if grey else FOOTAGE

    def __iter__(self):
        for i in range(WARM_UP + self.pairs):
            if i == WARM_UP:
                self.began = cpu_seconds()
            yield diffssr.StereoPair(*self.footage[i % len(FOOTAGE)]), i * 10**9 // 30
            while self.stream and not (self.stream.newest and self.stream.newest.arrival.sequence == i):
                time.sleep(0.005)

    def open(self, **options):
        return diffssr.open_stream(self, live=True, on_start=partial(setattr, self, "stream"), **(MODEL | options))

    def cost_ms(self):
        return 1e3 * (cpu_seconds() - self.began) / self.pairs


def streamed(output=None, pairs=100, *, grey=False, **options):
    free_the_engine()
    camera = Camera(pairs, grey=grey)
    with camera.open(**options) as stream:
        began = time.thread_time()
        summary = diffssr.run_stream(stream, output)
        own = 1e3 * (time.thread_time() - began) / summary.frames
        figures = {"CPU ms": camera.cost_ms()} | ({"CPU ms on the loop's thread": own} if output else {})
    assert (summary.frames, summary.dropped) == (WARM_UP + pairs, 0)
    return figures


def without_grids():
    from torch import nn

    camera = Camera(40)
    with camera.open(model=nn.Upsample(scale_factor=2)) as stream:  # its export is checked with the real ONNX Runtime
        free_the_engine()
        diffssr.run_stream(stream)
        return {"CPU ms": camera.cost_ms()}


def previewed():
    free_the_engine()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    costs = {"?half=1": [], "": []}  # a page on a 1920-pixel screen asks for the first until it is zoomed
    pairs = (diffssr.StereoPair(*FOOTAGE[i % len(FOOTAGE)]) for i in range(20))
    with diffssr.open_stream(pairs, preview=address, **MODEL) as stream:
        for _, query in zip(stream, itertools.cycle(costs)):
            time.sleep(0.2)  # until the loop has filled its queues and rests
            began = time.process_time()
            with urllib.request.urlopen(f"http://{address}/frame.jpg{query}") as answer:
                answer.read()
            costs[query].append(1e3 * (time.process_time() - began))
    return {"CPU ms": np.median(costs["?half=1"]), "CPU ms, zoomed in": np.median(costs[""])}


def bicubic():
    pair = diffssr.StereoPair(*FOOTAGE[0])
    with diffssr.load_runner("bicubic-x2") as runner:
        calls = (
            lambda: runner(pair),
            lambda: [cv2.resize(view, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for view in FOOTAGE[0]],
        )
        ours, opencv = (min(timeit.repeat(call, timer=time.process_time, number=1)) for call in calls)
    return {"CPU ms": 1e3 * ours, "times cv2.resize": ours / opencv}


def behind_a_slow_sink():
    """A camera at 30 fps, and a consumer that takes 100 ms."""

    def camera():
        for i in itertools.count():
            time.sleep(1 / 30)
            yield diffssr.StereoPair(*FOOTAGE[i % len(FOOTAGE)])

    free_the_engine()
    peaks = []
    with diffssr.open_stream(camera(), live=True, **MODEL) as stream:
        for _ in itertools.islice(stream, 200):
            time.sleep(0.1)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
        latency = stream.summary().latency_ms_p50
    return {"reported latency, ms": latency, "peak MB after 4 s": peaks[39], "peak MB after 20 s": peaks[-1]}


PATHS = {
    "loop": streamed,
    "grey": partial(streamed, grey=True),
    "no-grids": without_grids,
    "png": partial(streamed, "out", 12),
    "grey-png": partial(streamed, "out", 12, grey=True),
    "mp4": partial(streamed, "out.mp4", 30),
    "grey-mp4": partial(streamed, "out.mp4", 30, grey=True),
    "x264enc": partial(streamed, X264 if hasattr(diffssr.StereoPair, "views") else RELEASE_X264, 48),
    "preview": previewed,
    "bicubic": bicubic,
    "slow": behind_a_slow_sink,
}

cv2.setNumThreads(1)
rigwatch.SOON = rigwatch.INTERVAL = 3600  # the rig's check costs by the clock, and not by the pair
logging.disable()  # the photograph does not fit the rig, which costs the same
print(json.dumps(PATHS[sys.argv[1]]()))

"""How long an FP16 engine should take on a Jetson. Every cost that diffssr shows comes from here. None is measured."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import onnx

from diffssr.graphs.kernels import Kernel, expected_kernels
from diffssr.graphs.structure import Structure


class Board(NamedTuple):
    """Its data sheet's peaks, in the top power mode."""

    flop_per_s: float  # dense FP16
    bytes_per_s: float


BOARDS = {
    "Orin Nano 8GB Super": Board(17e12, 102e9),
    "Orin NX 16GB Super": Board(19e12, 102e9),
    "AGX Orin 64GB": Board(43e12, 205e9),
}
LIVE_BOARD, LIVE_MS = "Orin Nano 8GB Super", 1000 / 30

# Real engines reach 7 TFLOP/s and 75 GB/s on an Orin Nano. The other boards are given the same shares of their peaks.
ARITHMETIC_SHARE = 7 / 17
BANDWIDTH_SHARE = 75 / 102
LAUNCH_MS = 0.01
# The rates were chosen with these FP16 timings in view, so the table shows a fit and is no independent test.
FIT_HEAD = ("network at 640x640", "estimate, ms", "published, ms", "source")
FIT = (
    ("YOLOv8n", 3.2, 4.43, "hokwangchoi/jetson-orin-nano-benchmarks"),
    ("YOLO26s", 6.5, 7.17, "Ultralytics' Jetson guide"),
    ("YOLO26m", 14.5, 13.59, "Ultralytics' Jetson guide"),
    ("YOLO26x", 35.3, 32.6, "Ultralytics' Jetson guide"),
)
RANGE = (0.7, 1.4)  # times the estimate. Slow and fast rates move it by a third, and YOLOv8n takes 1.38 times it
BASIS = (
    "These times are estimates, not measurements. Each kernel takes the longer of its memory traffic and its "
    f"arithmetic, at rates that were fitted to these published timings of an {LIVE_BOARD}."
)


def estimate_ms(model: onnx.ModelProto, board: str = LIVE_BOARD) -> float:
    """For one pair through a static FP16 graph whose attention fuses. It needs no TensorRT."""
    return kernels_ms(expected_kernels(Structure(model)), board)


def kernels_ms(kernels: Iterable[Kernel], board: str = LIVE_BOARD) -> float:
    peak = BOARDS[board]
    flop_per_ms = ARITHMETIC_SHARE * peak.flop_per_s / 1e3
    bytes_per_ms = BANDWIDTH_SHARE * peak.bytes_per_s / 1e3
    return sum(LAUNCH_MS + max(kernel.flop / flop_per_ms, kernel.traffic / bytes_per_ms) for kernel in kernels)


def range_ms(ms: float) -> tuple[float, float]:
    return round(RANGE[0] * ms, 2), round(RANGE[1] * ms, 2)


def with_range(ms: float) -> str:
    """As messages give an estimate: "38 ms (27 to 53)"."""
    digits = 0 if ms >= 20 else 1 if ms >= 1 else 2
    least, most = range_ms(ms)
    return f"{ms:.{digits}f} ms ({least:.{digits}f} to {most:.{digits}f})"

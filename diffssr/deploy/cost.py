"""`inspect_graph`: what a graph costs once compiled, and the estimate of its latency on each Jetson."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.engines import library
from diffssr.engines.plan import compile_plan
from diffssr.formats.artifacts import Model
from diffssr.formats.graph import GraphSpec
from diffssr.graphs import cost
from diffssr.graphs.estimate import BOARDS, LIVE_BOARD, LIVE_MS, RANGE, kernels_ms, range_ms, with_range
from diffssr.graphs.kernels import Kernel, expected_kernels
from diffssr.graphs.structure import Structure, read_graph, write_graph
from diffssr.runtime.models import resolve

STEP, LONGEST = 16, 2560  # of the longer side, among the sizes that `fps` chooses from: past any stereo camera's


@dataclass(frozen=True)
class Cost:
    """Nothing here is a measured speed. A figure is None where the tool for it is not installed."""

    method: str
    traffic_mb: float
    activation_mb: float
    gflop: float
    floor_ms: dict[str, float]  # each board's roofline bound. Real engines take about three times as long
    kernels: int | None = None
    fused_attention: int | None = None
    loose_softmax: int | None = None
    kernel_mb: list[tuple[str, float]] = field(default_factory=list, repr=False)
    size: str = ""
    precision: str = "fp16"
    largest_size: dict[str, str | None] | None = None  # on each board, at the rate that was asked for
    estimate_ms: dict[str, float] = field(default_factory=dict)  # for one pair on each board. INT8 has none
    estimate_range_ms: dict[str, tuple[float, float]] = field(default_factory=dict)
    kernel_ms: list[float] = field(default_factory=list, repr=False)  # on an Orin Nano, in the order of `kernel_mb`


def inspect_graph(
    graph: Model,
    *,
    variant: str = "fp16",
    size: str | tuple[int, int] | None = None,
    fps: float | None = None,
    strip: int | None = None,
) -> Cost:
    """What a model costs once TensorRT has compiled it. It needs no GPU, and the `rtx` extra to count kernels.

    Args:
        graph: A shipped name, a preset, a checkpoint, a network of your own, an .onnx or a bundle.
        variant: Which graph of a bundle or a network: "fp16", "unfused" for the fallback, or "int8".
        size: One view's size, for a network. By default 640x360.
        fps: Also find the largest size of this shape whose estimate allows so many pairs a second on each
            board. A shipped model is compiled at each size that is tried; any other's estimate is scaled by area.
        strip: SSCAM's strip height, which the authors' files do not record.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise DiffssrError(f"--fps {fps:g} is not a rate. Give pairs a second, such as 30.")
    model = resolve(graph, strip)
    form = model.form(size)
    chosen = None if variant == "fp16" else variant  # a bare graph of another precision has only that one

    @cache
    def at(size: Size) -> Cost:
        with tempfile.TemporaryDirectory() as scratch:
            write_graph(path := Path(scratch, f"{variant}.onnx"), *model.graph(form._replace(size=size), chosen))
            return _of_file(path)

    found = at(form.size)
    if fps is None:
        return found
    if not model.is_prebuilt or found.precision == "int8":  # an export of a large network takes minutes
        return _scaled(found, fps)
    return replace(found, largest_size=_largest(form.size, fps, lambda other, board: at(other).estimate_ms[board]))


def live_advice(cost: Cost) -> str | None:
    """A warning unless the whole range of the estimate allows 30 pairs a second."""
    ms = cost.estimate_ms[LIVE_BOARD]
    if ms * RANGE[1] <= LIVE_MS:
        return None
    found = f"a pair is estimated at {with_range(ms)} on an {LIVE_BOARD}, and 30 a second allow {LIVE_MS:.0f}"
    if ms <= LIVE_MS:
        return f"It may not keep up live at this size: {found}. `diffssr bench` on the device measures it."
    return (
        f"Too heavy to run live at this size: {found}. It serves for stills and footage. For a live feed, take a "
        "lighter model or a smaller --size."
    )


def _scaled(found: Cost, fps: float) -> Cost:
    if found.precision == "int8":
        raise DiffssrError("INT8 has no estimate to size by. Leave out --fps, or inspect the FP16 graph.")
    own = Size.of(found.size)

    def estimate(size: Size, board: str) -> float:
        return found.estimate_ms[board] * math.prod(size) / math.prod(own)

    method = f"{found.method}; other sizes are scaled by area"
    return replace(found, method=method, largest_size=_largest(own, fps, estimate))


def _of_file(path: Path) -> Cost:
    model, spec = read_graph(path)
    structure = Structure(model)
    if not library.installed(library.RTX):
        kernels = expected_kernels(structure, fused=spec.fused and spec.precision != "fp32")
        method = "estimated from the graph's nodes; the `rtx` extra gives the compiled cost"
        return _of_kernels(method, spec, structure, kernels, spec.activation_bytes)
    plan = compile_plan(path)
    method = f"compiled by TensorRT-RTX {library.version(library.RTX)} for sm 86, not run"
    if spec.precision == "int8":
        method += "; this compiler does not fuse INT8, so it overstates what a Jetson's TensorRT would move"
    unlisted = [Kernel("unlisted", 0, plan.unlisted_flop)] if plan.unlisted_flop else []
    return replace(
        _of_kernels(method, spec, structure, plan.kernels + unlisted, plan.activation_bytes),
        kernels=len(plan.kernels),
        fused_attention=plan.fused_attention,
        loose_softmax=plan.count("Exp.*Sum"),
        kernel_mb=[(kernel.name, kernel.traffic / 1e6) for kernel in plan.kernels],
        kernel_ms=[kernels_ms([kernel]) for kernel in plan.kernels],
    )


def _of_kernels(method: str, spec: GraphSpec, structure: Structure, kernels: list[Kernel], activations: int) -> Cost:
    flop = cost.flop(structure)
    traffic = sum(kernel.traffic for kernel in kernels)
    bounds = {name: 1e3 * max(flop / peak.flop_per_s, traffic / peak.bytes_per_s) for name, peak in BOARDS.items()}
    estimates = {} if spec.precision == "int8" else {name: round(kernels_ms(kernels, name), 2) for name in BOARDS}
    return Cost(
        method=method + ("; untrained" if spec.origin.untrained else ""),
        traffic_mb=traffic / 1e6,
        activation_mb=activations / 1e6,
        gflop=flop / 1e9,
        floor_ms={name: round(ms, 2) for name, ms in bounds.items()},
        size=str(spec.size),
        precision=spec.precision,
        estimate_ms=estimates,
        estimate_range_ms={name: range_ms(ms) for name, ms in estimates.items()},
    )


def _largest(shape: Size, fps: float, estimate: Callable[[Size, str], float]) -> dict[str, str | None]:
    """On each board, a size that fits while the next does not. Time grows about as the area, so few are tried."""

    def sized(steps: int) -> Size:
        return Size(*(max(round(side * steps * STEP / max(shape)), 1) for side in shape))

    def on(board: str) -> str | None:
        fits, fails = 0, LONGEST // STEP + 1
        steps, ms = max(shape) / STEP, estimate(shape, board)
        while fits + 1 < fails:
            steps = min(max(int(steps * math.sqrt(1e3 / fps / max(ms, 0.01))), fits + 1), fails - 1)
            ms = estimate(sized(steps), board)
            fits, fails = (steps, fails) if ms <= 1e3 / fps else (fits, steps)
        return str(sized(fits)) if fits else None

    return {board: on(board) for board in BOARDS}

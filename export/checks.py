"""What an export must satisfy before it gets its name."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from skimage.data import astronaut

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size, StereoPair, fill, to_float, to_pixels
from diffssr.data.samples import crops, drawn_pair
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.parity import FP16_PSNR
from diffssr.export.passes import half
from diffssr.export.trace import Contract
from diffssr.formats.graph import INPUT, IR_VERSION, OPSET, GraphSpec
from diffssr.formats.reference import Reference
from diffssr.graphs import cost
from diffssr.graphs.lowering import lowered
from diffssr.graphs.ranges import run_with_peaks
from diffssr.graphs.runner import open_session
from diffssr.graphs.structure import Structure
from diffssr.model.network import Network

PROBE_PIXELS, MAX_PROBES, PROBE_DISPARITY = 10_000, 6, 6
FLOAT_ERROR = 1e-3  # a quarter of a level; a uint8 output may be off by one
# About a minute on two cores. Rounding every tensor takes three times as long, and `verify` does it at any size.
MOST_FLOP, MOST_ROUNDED_FLOP = 3e12, 1e12
SIZE_STEP = 64  # a smaller size keeps its remainders by this, and so its padding
# What TensorRT 10.3 lacks at opset 19, and what depends on values or on a shape that is still open.
UNSUPPORTED = {
    *("BitShift", "Bernoulli", "BlackmanWindow", "CenterCropPad", "Col2Im", "Compress", "ConvInteger", "DFT", "Det"),
    *("HammingWindow", "HannWindow", "If", "Loop", "MatMulInteger", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix"),
    *("Multinomial", "NonZero", "STFT", "Scan", "SequenceAt", "Shape", "SplitToSequence", "Unique"),
    *("BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Attention", "RMSNormalization"),
}


def probe_tensors(spec: GraphSpec) -> list[NDArray[Any]]:
    """Crops of a photograph that has pure black and white, and is in no benchmark."""
    photo = astronaut()
    pair = StereoPair(photo[:, :-PROBE_DISPARITY], photo[:, PROBE_DISPARITY:])
    views = (crop.stacked() for crop in islice(crops(pair, spec.size, PROBE_PIXELS), MAX_PROBES))
    return [view if spec.io == "uint8" else to_float(view) for view in views]


def _harsh_tensors(scenes: Iterable[StereoPair], spec: GraphSpec, flop: float) -> list[NDArray[Any]]:
    """The picture that checks an engine, and the harshest crop of as many scenes as a CPU runs in about a minute."""
    harsh = [_around_strongest_edge(scene, spec.size) for scene in scenes]
    affordable = max(int(MOST_FLOP / max(flop, 1)), 1)
    pairs = [Reference(drawn_pair(), {}).probe(spec), *harsh[:: max(math.ceil(len(harsh) / affordable), 1)]]
    return [pair.stacked() if spec.io == "uint8" else to_float(pair.stacked()) for pair in pairs]


def _around_strongest_edge(scene: StereoPair, size: Size) -> StereoPair:
    edges = np.abs(cv2.Laplacian(scene.greyed().views[0], cv2.CV_16S))
    y, x = np.unravel_index(edges.argmax(), edges.shape)
    spare = np.maximum(np.subtract(scene.size, size), 0)
    left, top = np.clip((x - size.width // 2, y - size.height // 2), 0, spare).tolist()
    return fill(scene.crop(left, top, *size), size)


def affordable_size(graph: onnx.ModelProto, network: Network, size: Size) -> Size:
    """The graph's own size, unless a CPU would need minutes or many GB to run the network at it."""
    flop, memory = cost.flop(Structure(graph)), math.prod(size) / math.prod(network.largest_tile)
    if network.fixed_size or (flop <= MOST_FLOP and memory <= 2):
        return size
    shrink = math.sqrt(max(flop / MOST_ROUNDED_FLOP, memory))
    return Size(*(min(side, max(int(side / shrink) // SIZE_STEP, 1) * SIZE_STEP + side % SIZE_STEP) for side in size))


def compare(
    graph: onnx.ModelProto,
    spec: GraphSpec,
    network: Network,
    full: onnx.ModelProto | None = None,
    scenes: Iterable[StereoPair] = (),
) -> half.Reasons:
    """Hold an FP32 graph to the unswapped network. For FP16, say which tensors must stay FP32 for that to hold.

    `full` is the graph that this one stands for, at its own size. `scenes` add the ranges of the user's footage.
    """
    others, contract = spec.probe_inputs(), Contract(network, spec).eval()
    feeds = [{INPUT: tensor, **others} for tensor in probe_tensors(spec)]
    with torch.no_grad():
        expected = np.concatenate([contract(*map(torch.from_numpy, feed.values())).numpy() for feed in feeds])
    got, peaks = run_with_peaks(graph, feeds)
    if broken := [name for name, peak in peaks.items() if math.isnan(peak)]:
        raise CheckError(f"{spec.origin.model} gives NaN on a real picture, first in {broken[0]}. Check its weights.")
    error = np.abs(got.astype(np.float32) - expected).max() if got.shape == expected.shape else math.inf
    if not error <= (1 if spec.io == "uint8" else FLOAT_ERROR * max(np.abs(expected).max(), 1)):
        raise CheckError(
            f"The traced graph differs from {spec.origin.model} by {error:.3g}, so nothing was written. "
            "A network must give the same output for the same input, and must not hold state between calls."
        )
    if spec.precision == "fp32":
        return {}
    structure = Structure(graph)
    harsh = _harsh_tensors(scenes, spec, cost.flop(structure))
    _, reached = run_with_peaks(graph, [{INPUT: tensor, **others} for tensor in harsh])
    peaks = {name: float(np.maximum(peak, reached[name])) for name, peak in peaks.items()}
    wide = half.unsafe(graph, peaks if full is None else half.grown(peaks, structure, Structure(full)))

    def enough(more: half.Reasons) -> bool:
        session = open_session(lowered(half.to_fp16(graph, more | wide), round_fp16=True))
        got = np.concatenate([session.run(None, feed)[0] for feed in feeds])
        pixels = (got, expected) if spec.io == "uint8" else (to_pixels(np.nan_to_num(got)), to_pixels(expected))
        return psnr(*pixels) >= FP16_PSNR

    if cost.flop(structure) > MOST_ROUNDED_FLOP or enough({}):
        return wide
    if enough(sums := half.every_sum(graph)):
        return sums | wide
    if more := half.stretch(graph, enough):
        return more | wide
    raise CheckError(
        f"No FP16 graph comes within {FP16_PSNR:g} dB of {spec.origin.model}, whatever stays in FP32. "
        "`diffssr export --precision fp32` gives a graph that keeps it all."
    )


def check_operators(graph: onnx.ModelProto) -> None:
    for node in graph.graph.node:
        smoothed = node.op_type == "Resize" and any(a.name == "antialias" and a.i for a in node.attribute)
        if node.domain or node.op_type in UNSUPPORTED or smoothed:
            raise DiffssrError(
                f"`{node.name.rpartition('/')[0] or 'forward'}` needs the operator {node.op_type}"
                f"{' with antialiasing' if smoothed else ''}, which a static TensorRT engine lacks. "
                "Write that step another way."
            )


def check_contract(model: onnx.ModelProto) -> None:
    onnx.checker.check_model(model, full_check=True)
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    if opsets.get("") != OPSET or model.ir_version != IR_VERSION:
        raise CheckError(
            f"The graph came out with opsets {opsets} and IR {model.ir_version}, which not every TensorRT reads. "
            "Install the torch, onnx and onnxsim versions of the `dev` extra."
        )

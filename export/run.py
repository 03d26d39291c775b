"""`export_onnx`: swap, trace, rewrite, simplify, compare with the model, and convert to FP16."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from dataclasses import replace

import onnx
import onnxsim
import torch

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size, StereoPair
from diffssr.export import checks, passes
from diffssr.export.foreign import spliced
from diffssr.export.fusable.swap import swapped
from diffssr.export.passes import half
from diffssr.export.trace import Contract, traced
from diffssr.formats.artifacts import Model, path_of
from diffssr.formats.graph import GraphSpec, Io, Precision
from diffssr.formats.inputs import DEFAULT_SIGMA, check_denoise
from diffssr.graphs import limits, pinning
from diffssr.graphs.adapting import adapted
from diffssr.graphs.bands import finished
from diffssr.graphs.structure import write_graph
from diffssr.model import checkpoint
from diffssr.model.network import Network
from diffssr.model.weights import open_weights

log = logging.getLogger(__name__)

EXPORTER_VERSION = 4  # in the key of every cached export: raise it whenever the same weights give another graph
FOLD_LIMIT = "64KB"  # folding anything larger would store each layer's mask at the image's size
FREE_SIZE = Size(1555, 21)  # at which a free graph is traced and compared: padded, and in several blocks


def export_onnx(
    model: Model,
    size: str | tuple[int, int],
    output: PathLike,
    *,
    precision: Precision = "fp16",
    io: Io = "uint8",
    strip: int | None = None,
    fused: bool = True,
    untrained: bool = False,
    grids: bool = False,
    denoise: float | None = None,
) -> GraphSpec:
    """Trace a network to a static, simplified ONNX graph, which is compared with it before it is written.

    The graph maps `stereo`, uint8 [2, H, W, 3] RGB with left first, to `upscaled`.

    Args:
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module`, another tool's .onnx, or a `Foreign`.
        size: One view's input size, width first.
        output: The .onnx to write.
        precision: Of the weights and the arithmetic. What FP16 cannot carry stays in FP32, and the result names it.
        io: "uint8", or "float" for float32 [2, 3, H, W] in [0, 1] at both ends.
        strip: SSCAM's strip height, in place of the checkpoint's.
        fused: False gives the fallback, whose attention TensorRT cannot fuse.
        untrained: Take `model` as a preset, with random weights, for sizing.
        grids: Add a rig's sampling grids as inputs, so that the graph takes raw views and gives rectified ones.
        denoise: The noise level to bake into a network that takes one, as a sigma in levels. By default 2.
    """
    size = Size.of(size)
    refuse_overwrite(output, path_of(model))
    weights = checkpoint.untrained(str(model), strip) if untrained else open_weights(model, "export", strip)
    graph, spec = exported(weights, size, precision, io, fused=fused, grids=grids, denoise=denoise)
    write_graph(output, graph, spec)
    return spec


def exported(
    weights: checkpoint.Checkpoint,
    size: Size,
    precision: Precision = "fp16",
    io: Io = "uint8",
    *,
    fused: bool = True,
    grids: bool = False,
    denoise: float | None = None,
    noise_input: bool = False,
    scenes: Iterable[StereoPair] = (),
) -> tuple[onnx.ModelProto, GraphSpec]:
    """Whatever would overflow FP16 on `scenes`, a photograph or the test picture stays in FP32."""
    if precision not in ("fp16", "fp32") or io not in ("uint8", "float"):
        raise DiffssrError("Export takes precision fp16 or fp32, and io uint8 or float. `calibrate` makes INT8.")
    network = weights.network
    if grids and not network.takes_grids:
        if io != "uint8":
            raise DiffssrError(f"{weights.origin.model} takes a rig's grids only with uint8 ends. Leave out --io.")
        plain = exported(weights, size, precision, fused=fused, denoise=denoise, noise_input=noise_input, scenes=scenes)
        return adapted(*plain, grids=True, grey=False)
    noise_input = noise_input and network.takes_noise
    level = None if noise_input else _level(network, denoise)
    spec = GraphSpec(
        size, network.config.scale, precision, io, weights.origin, grids=grids, noise_input=noise_input, denoise=level
    )
    contract = _fusable_contract(network, spec)
    graph = limits.within_limits(lambda size: _fp32(contract, network, replace(spec, size=size)), size)
    probe_spec = replace(spec, size=checks.affordable_size(graph, network, size))
    if probe_spec != spec:
        log.info("A CPU would take too long over %s, so the export is compared at %s.", size, probe_spec.size)
    probe = graph if probe_spec == spec else _fp32(contract, network, probe_spec)
    wide = checks.compare(probe, probe_spec, network, graph, scenes)
    if precision == "fp16":
        graph, spec = half.to_fp16(graph, wide), replace(spec, fp32=half.summary(wide))
        if wide:
            log.info("Kept in FP32: %s%s.", "; ".join(spec.fp32[:3]), "; and more" if spec.fp32[3:] else "")
    graph, spec = finished(graph, spec, fused=fused)
    checks.check_contract(graph)
    return graph, spec


def plain_trace(weights: checkpoint.Checkpoint, size: Size) -> tuple[onnx.ModelProto, GraphSpec]:
    """The baseline: the network as it is, traced and simplified, in FP16."""
    network = weights.network
    spec = GraphSpec(size, network.config.scale, "fp16", "uint8", weights.origin, denoise=_level(network, None))

    def trace(size: Size) -> onnx.ModelProto:
        return _simplified(spliced(traced(Contract(network, spec).eval(), replace(spec, size=size)), network))

    return finished(half.to_fp16(limits.within_limits(trace, size)), spec, fused=True)


def free_graph(weights: checkpoint.Checkpoint) -> tuple[onnx.ModelProto, GraphSpec]:
    """An FP16 graph of any height and width, with every input that it can have, for `graphs.pinning`."""
    network = weights.network
    spec = GraphSpec(FREE_SIZE, network.config.scale, "fp16", "uint8", weights.origin)
    spec = replace(spec, grids=True, noise_input=network.takes_noise)
    graph = traced(_fusable_contract(network, spec), spec, free_size=True)
    if wide := checks.compare(pinning.static(graph, spec), spec, network):
        raise CheckError(f"{weights.origin.model} does not fit FP16: {'; '.join(half.summary(wide))}.")
    return half.to_fp16(graph), spec


def _fusable_contract(network: Network, spec: GraphSpec) -> torch.nn.Module:
    trial = replace(spec, size=min(spec.size, network.proxy_size, key=math.prod))
    inputs = checks.probe_tensors(trial)[0], *trial.probe_inputs().values()
    return swapped(Contract(network, spec).eval(), tuple(map(torch.from_numpy, inputs)))


def _fp32(contract: torch.nn.Module, network: Network, spec: GraphSpec) -> onnx.ModelProto:
    graph = _simplified(passes.rewrite(spliced(traced(contract, spec), network)))
    checks.check_operators(graph)
    return graph


def _simplified(graph: onnx.ModelProto) -> onnx.ModelProto:
    return onnxsim.simplify(graph, tensor_size_threshold=FOLD_LIMIT)[0]


def _level(network: Network, denoise: float | None) -> float | None:
    check_denoise(denoise, takes_noise=network.takes_noise)
    if not network.takes_noise:
        return None
    return DEFAULT_SIGMA if denoise is None else float(denoise)

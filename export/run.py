"""`export_onnx`."""

from __future__ import annotations

from dataclasses import replace

import onnx
import onnxsim

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.export import checks
from diffssr.export.fused import fused_graph
from diffssr.export.plain import bar_fusion, plain_graph
from diffssr.formats.graph import GraphSpec, Io, Precision
from diffssr.graphs.cost import activation_bytes
from diffssr.graphs.structure import Structure, write_graph
from diffssr.model import checkpoint

# Folding anything larger would store each layer's mask at the image's size.
FOLD_LIMIT = "64KB"


def export_onnx(
    model: PathLike,
    size: str | tuple[int, int],
    output: PathLike,
    *,
    precision: Precision = "fp16",
    io: Io = "uint8",
    strip: int | None = None,
    fused: bool = True,
    untrained: bool = False,
) -> GraphSpec:
    """Write a static, simplified ONNX graph of a shipped name or a checkpoint, for views of `size` (width first).

    The graph maps `stereo`, uint8 [2, H, W, 3] RGB with left first, to `upscaled`; with `io="float"` both are
    float32 NCHW in [0, 1]. `fused=False` exports the network as written. `untrained` sizes a preset.
    """
    size = Size.of(size)
    refuse_overwrite(output, model)
    weights = checkpoint.untrained(str(model), strip) if untrained else checkpoint.load(model, strip)
    graph, spec = exported(weights, size, precision, io, fused=fused)
    write_graph(output, graph, spec)
    return spec


def exported(
    weights: checkpoint.Checkpoint, size: Size, precision: Precision = "fp16", io: Io = "uint8", *, fused: bool = True
) -> tuple[onnx.ModelProto, GraphSpec]:
    if precision not in ("fp16", "fp32") or io not in ("uint8", "float"):
        raise DiffssrError("Export takes precision fp16 or fp32, and io uint8 or float. `calibrate` makes INT8.")
    network = weights.network
    spec = GraphSpec(size, network.config.scale, precision, io, weights.origin, fused)
    checks.check_size(network, spec)
    if precision == "fp16":
        checks.check_fp16_range(network, spec)
    graph = (fused_graph if fused else plain_graph)(network, spec)
    graph, _ = onnxsim.simplify(graph, tensor_size_threshold=FOLD_LIMIT)
    if not fused:
        bar_fusion(graph)
    checks.check_contract(graph)
    memory = activation_bytes(Structure(graph), fused=fused and precision == "fp16")
    return graph, replace(spec, activation_bytes=memory)

"""`calibrate_onnx`."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

from diffssr.calibration.int8 import check_calibration, to_int8
from diffssr.calibration.ranges import Method
from diffssr.calibration.selection import Selection
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.data.capture import Capture
from diffssr.data.footage import Footage
from diffssr.formats import shipped
from diffssr.graphs.structure import Exported, read_graph, write_graph
from diffssr.model.weights import original_weights
from diffssr.rig.rectifier import RigFiles

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def calibrate_onnx(
    graph: PathLike,
    data: PathLike,
    output: PathLike,
    *,
    method: Method = "percentile",
    rig: RigFiles = (),
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
) -> Selection:
    """Write an INT8 version of an FP16 graph. The result says which layers went to INT8, and what each one costs.

    Args:
        graph: A fused FP16 graph from `export_onnx`.
        data: A folder of pairs, a video of both views or a bag, from the camera that the graph is for.
        output: The .onnx to write.
        method: How each tensor's range is chosen: `minmax`, `percentile` or `entropy`.
        rig: The rig of `data`, whose raw frames the network then sees as it will in a stream.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
    """
    if str(graph) in shipped.checkpoints():
        raise DiffssrError(f"{graph} has no size yet. Make a graph of it with `diffssr export`, and give that.")
    _, spec = source = read_graph(graph)
    if spec.precision != "fp16" or not spec.fused:
        raise DiffssrError(f"INT8 goes over a fused FP16 graph, and {graph} is not one. Export with the defaults.")
    footage = Footage(data, rig, capture=capture, topics=topics)
    refuse_overwrite(output, graph, *footage.paths())
    check_calibration(footage, method)
    int8, selection = to_int8(source, proxy(source, original_weights(spec.origin)), footage, method)
    write_graph(output, *int8)
    return selection


def proxy(graph: Exported, weights: Checkpoint | None) -> Exported:
    """The same network at a small size, if its weights are at hand."""
    _, spec = graph
    if weights is None:
        log.info("Without %s, calibration runs at the graph's full size, which is slower.", spec.origin.model)
        return graph
    from diffssr.export.run import exported

    if math.prod(size := weights.network.proxy_size) >= math.prod(spec.size):
        return graph
    return exported(weights, size, grids=spec.grids, denoise=spec.denoise, noise_input=spec.noise_input)

"""`calibrate_onnx`."""

from __future__ import annotations

import logging
import math

from diffssr.calibration.int8 import Exported, to_int8
from diffssr.calibration.ranges import Method
from diffssr.calibration.selection import Selection
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.data.footage import Footage
from diffssr.export.run import exported
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model.weights import original_weights
from diffssr.rig.rectifier import RigFiles

log = logging.getLogger(__name__)


def calibrate_onnx(
    graph: PathLike, data: PathLike, output: PathLike, *, method: Method = "percentile", rig: RigFiles = ()
) -> Selection:
    """Write an INT8 version of an FP16 graph, calibrated on a folder of pairs or a side-by-side video.

    Layers that would cost too much stay in FP16. The result says which went to INT8, and what each one costs.
    """
    footage = Footage(data, rig)
    refuse_overwrite(output, graph, *footage.paths())
    _, spec = source = read_graph(graph)
    if spec.precision != "fp16" or not spec.fused:
        raise DiffssrError(f"INT8 goes over a fused FP16 graph, and {graph} is not one. Export with the defaults.")
    int8, selection = to_int8(source, _proxy(source), footage, method)
    write_graph(output, *int8)
    return selection


def _proxy(graph: Exported) -> Exported:
    """The same network at a small size, if its weights are at hand."""
    _, spec = graph
    weights = original_weights(spec.origin)
    if weights is None:
        log.info("%s is not here, so calibration runs at the graph's full size, which is slower.", spec.origin.model)
        return graph
    size = weights.network.proxy_size
    return exported(weights, size) if math.prod(size) < math.prod(spec.size) else graph

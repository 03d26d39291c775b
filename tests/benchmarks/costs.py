"""The compiled cost table of docs/reference/figures.md, as Markdown. It needs the `host` and `rtx` extras, and no GPU.

Arguments choose models by name. By default they are the shipped ones. nafssr-t-x4 and paper-x4 take minutes.
"""

import sys
import tempfile
from pathlib import Path

from diffssr import inspect_graph
from diffssr.core.pair import Size
from diffssr.engines import library
from diffssr.export.run import plain_trace
from diffssr.formats import shipped
from diffssr.graphs.estimate import LIVE_BOARD, with_range
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model.nafssr import NafssrConfig
from diffssr.model.presets import PRESETS
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form

RIG, PLAIN, FALLBACK = "with a rig", "plain trace", "fallback"
CAMERAS = [(size, RIG) for size in ("640x360", "848x480", "1280x720")]
ROWS = {
    "lite-x2": [("640x360", ""), *CAMERAS],
    "cam-x2": [("640x360", ""), *CAMERAS, ("640x360", PLAIN), ("640x360", FALLBACK)],
    "rt-x2": [("640x360", ""), ("640x360", RIG)],
    "rt-x4": [("640x360", "")],
    "hq-x2": [("640x360", "")],
    "hq-x4": [("640x360", "")],
    "nafssr-t-x4": [("160x96", ""), ("160x96", PLAIN)],
    "paper-x4": [("320x96", "")],
}
HEAD = "Graph", "Size", "Kernels", "Fused attention", "Traffic, GB", "Activations, MB", "GFLOP", "Estimate (range)"


def cells(name, size, form, folder):
    model, path = resolve(name), Path(folder, "graph.onnx")
    if form == PLAIN:
        write_graph(path, *plain_trace(model.weights(), Size.of(size)))
    else:
        write_graph(path, *model.graph(Form(Size.of(size), form == RIG), "unfused" if form == FALLBACK else None))
    cost = inspect_graph(path)
    softmaxes = sum(node.op_type == "Softmax" for node in read_graph(path)[0].graph.node)
    return (
        f"`{name}`{form and ', '}{form}",
        size,
        cost.kernels,
        f"{cost.fused_attention} of {softmaxes}",
        f"{cost.traffic_mb / 1e3:.2f}",
        round(cost.activation_mb),
        round(cost.gflop),
        with_range(cost.estimate_ms[LIVE_BOARD]),
    )


def main(names):
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row for {', '.join(unknown)}. Give any of {', '.join(ROWS)}.")
    PRESETS.setdefault("nafssr-t-x4", NafssrConfig(4))
    print(f"Compiled for {library.absent_target(86)}, not run. The estimate is an {LIVE_BOARD}'s.\n")
    print("|", " | ".join(HEAD), "|\n" + "|---" * len(HEAD) + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or [name for name in ROWS if shipped.graph(name)]:
            for size, form in ROWS[name]:
                print("|", " | ".join(map(str, cells(name, size, form, folder))), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

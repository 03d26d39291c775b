"""What a shipped model asks of a device: the roofline bound with a rig or a region, and the memory of its check.

python -m tests.benchmarks.device bounds [MODEL]     compiled by the rtx extra. rt-x2's go into docs/rectification.md
python -m tests.benchmarks.device check [MODEL]      at 1280x720 with a rig's grids, and with no torch
"""

import os
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.modules["torch"] = None

from diffssr import inspect_graph  # noqa: E402
from diffssr.core.pair import Size  # noqa: E402
from diffssr.deploy.cost import LIVE_BOARD  # noqa: E402
from diffssr.formats import shipped  # noqa: E402
from diffssr.graphs.pinning import pinned  # noqa: E402
from diffssr.graphs.structure import write_graph  # noqa: E402
from diffssr.rig.rig import Rig  # noqa: E402
from diffssr.runtime import cached  # noqa: E402
from tests.support.warping import simulated_rig  # noqa: E402

CAMERA, REGION = Size(752, 480), Size(320, 240)
PAGE, HEADER = Path(__file__).parents[2] / "docs/rectification.md", "| Views | No rig, ms | With a rig, ms |"


def bounds(model, folder):
    def bound(size, grids):
        write_graph(folder / "graph.onnx", *pinned(shipped.graph(model), size, grids=grids))
        return inspect_graph(folder / "graph.onnx").floor_ms[LIVE_BOARD]

    region = Rig.of(simulated_rig("wide", CAMERA)).framed(roi=(216, 120, *REGION))
    rows = {str(size): (size, size) for size in (Size(640, 360), CAMERA, Size(1280, 720))}
    rows[f"A region of {REGION}, in the middle of {CAMERA}"] = REGION, region.plan(CAMERA).work
    lines = (f"| {name} | {bound(a, False):.1f} | {bound(b, True):.1f} |\n" for name, (a, b) in rows.items())
    print(text := f"{HEADER}\n|---|---|---|\n{''.join(lines)}")
    if model == "rt-x2":
        PAGE.write_text(re.sub(rf"{re.escape(HEADER)}\n(\|.*\n)*", text, PAGE.read_text()))


def check(model, folder):
    os.environ["DIFFSSR_CACHE"] = str(folder)
    cached.graph_bundle(pinned(shipped.graph(model), Size(1280, 720), grids=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{peak / 1e9:.2f} GB at the peak, {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"bounds": bounds, "check": check}[sys.argv[1]](*sys.argv[2:] or ["rt-x2"], Path(scratch))

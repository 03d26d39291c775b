"""How much of cam-x2's gain in consistent disparities is left in a video, on real frames at their own size.

It needs DIFFSSR_SHARED. Give the values of --qp to try; by default they are the default and 20.
"""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from diffssr import open_stream, read_pair
from diffssr.data.layout import Layout
from diffssr.data.video import Timing
from diffssr.data.video_writer import DEFAULT_QP, VideoWriter
from diffssr.evaluation.measures import consistency

RIGS = Path(os.environ["DIFFSSR_SHARED"]) / "data/rigs"
REGION = "120,100,512,288"  # matching whole views would take minutes
CAMERAS = {
    "EuRoC": (RIGS / "euroc", sorted(RIGS.glob("euroc/cam?/sensor.yaml"))),
    "MYNT": ([read_pair(RIGS / "opencv/L-raw-1.jpg", RIGS / "opencv/R-raw-1.jpg")], RIGS / "opencv/CameraParams.yml"),
}


def streamed(source, **options):
    with open_stream(source, **options) as stream:
        return [frame.pair for frame in stream]


def score(pairs):
    return 100 * np.mean([consistency(pair, 2) for pair in pairs])


def through_a_file(pairs, qp, live):
    """The pairs as they are read back, and the file's bits for each pixel."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.mp4")
        with closing(VideoWriter(path, Timing(), live=live, qp=qp)) as writer:
            for i, pair in enumerate(pairs):
                writer.write(Layout().join(pair), i / 30)
        return streamed(path, raw=True), 8 * path.stat().st_size / (2 * len(pairs) * np.prod(pairs[0].size))


for name, (source, rig) in CAMERAS.items():
    bicubic, ours = (streamed(source, model=model, rig=rig, roi=REGION) for model in ("bicubic-x2", "cam-x2"))
    low, high = score(bicubic), score(ours)
    print(f"{name}: bicubic {low:.2f}%, cam-x2 {high:.2f}%")
    for qp in map(int, sys.argv[1:] or (DEFAULT_QP, 20)):
        for live in (True, False):
            read, bits = through_a_file(ours, qp, live)
            kept = score(read)
            origin = "camera" if live else "file"
            print(f"  --qp {qp} from a {origin}: {kept:.2f}%, or {kept - high:+.2f} points, in {bits:.2f} bits a pixel")

"""Draw the README's picture: a real camera's frames at their own size, by bicubic and by the camera models.

    python -m scripts.draw_real_frames SAMPLES docs/real-frames.png [MODEL ...]

SAMPLES is OpenCV's samples/data, which Debian's opencv-doc installs as /usr/share/doc/opencv-doc/examples/data. Its
checkerboard pairs come from a 640x480 stereo camera, under OpenCV's licence. No model was trained on them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import diffssr
from diffssr.core.pair import Pixels, Size
from diffssr.evaluation.crops import sheet
from diffssr.rig.checkerboard import calibrate

BOARD, SQUARE_MM = Size(9, 6), 25
CROP, ZOOM = Size(80, 56), 4  # in the camera's pixels
DETAILS = [("01", 100, 400), ("07", 550, 240)]  # a frame, and a crop's corner in its rectified left view
CREDIT = "Frames: OpenCV's stereo samples, 640x480 (Apache 2.0 and BSD). They were not shrunk first."


def main(samples: Path, output: Path, models: list[str]) -> None:
    lefts = {path.stem.removeprefix("left"): path for path in sorted(samples.glob("left[0-9][0-9].jpg"))}
    pairs = {name: diffssr.read_pair(left, samples / f"right{name}.jpg") for name, left in lefts.items()}
    columns: dict[str, list[Pixels]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        rig = Path(scratch, "rig.yml")
        calibrate(pairs.values(), BOARD, SQUARE_MM, rig, len(pairs))
        for model in ("bicubic-x2", *models):
            with diffssr.load_runner(model, rig=rig) as runner:
                crops = [runner(pairs[name]).crop(*(2 * n for n in (x, y, *CROP))).left for name, x, y in DETAILS]
            columns[model.replace("bicubic-x2", "bicubic")] = crops
    cells = sheet(columns, Size(ZOOM * CROP.width, ZOOM * CROP.height))
    picture = Image.fromarray(np.pad(cells, ((0, 24), (0, 0), (0, 0)), constant_values=255))
    ImageDraw.Draw(picture).text((2, len(cells) + 4), CREDIT, "dimgray", ImageFont.load_default(14))
    picture.save(output, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["lite-x2", "cam-x2"])

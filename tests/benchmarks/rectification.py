"""What each order of rectifying and upscaling scores through simulated rigs.

    python -m tests.benchmarks.rectification MIDDLEBURY [--lens mild wide fisheye] [--model rt-x2 ...] [--write]

The middle 192 rows and first 640 columns of each scene are warped by Lanczos as the rig would see them, and shrunk
bicubically. PSNR is of the left view less a border of 16, against the full-size raw view rectified by Lanczos.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import cv2

from diffssr import StereoPair, load_runner
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink
from diffssr.evaluation.metrics import psnr
from diffssr.rig.grids import shrunk
from diffssr.rig.rig import Rig
from diffssr.runtime.framed import wrap
from tests.support.warping import LENSES, recorded, simulated_rig

SIZE, BORDER = Size(640, 192), 16
PAGE, HEADER = Path(__file__).parents[2] / "docs/reference/figures.md", "| Lens | Order |"


class NoGrids:
    """A model as one that takes no grids is run: its stereo attention sees raw rows."""

    def __init__(self, runner):
        self.scale, self.size, self.backend, self.close, self.runner = runner.scale, None, "", runner.close, runner

    def __call__(self, pair):
        return self.runner(pair)


def orders(model, rig, **options):
    """By name, each way from a shrunk raw pair to an upscaled, rectified one."""
    plain = load_runner(model, **options)
    rig = shrunk(rig, plain.scale)
    small = Rig.of(rig)
    twice = Rig.of(replace(rig, right=replace(rig.right, lens=rig.left.lens, rotation=rig.left.rotation)))
    alone = load_runner(model, rig=twice, **options)
    return plain.scale, {
        "rectify bilinearly, then upscale": lambda pair: plain(small.rectify(pair)),
        "rectify bicubically, then upscale (`--rectify before`)": load_runner(
            model, rig=small, rectify="before", **options
        ),
        "upscale, then rectify, with no grids": wrap(NoGrids(plain), small),
        "the default": load_runner(model, rig=small, **options),
        "the default, given the left view twice": lambda pair: alone(StereoPair(pair.left, pair.left)),
    }


def scores(scenes, lens, model, size=SIZE, **options):
    rig, inside = simulated_rig(lens, size), (slice(BORDER, -BORDER),) * 2
    scale, ways = orders(model, rig, **options)
    found = {name: [] for name in ways}
    for scene in scenes:
        raw = recorded(scene, rig, corner=(0, (scene.size.height - size.height) // 2))
        hr, lr = Rig.of(rig).rectify(raw, interpolation=cv2.INTER_LANCZOS4), shrink(raw, scale)
        for name, way in ways.items():
            found[name].append(psnr(way(lr).left[inside], hr.left[inside]))
    return {name: fmean(values) for name, values in found.items()}


def table(scenes, lenses, models):
    lines = [HEADER + "".join(f" `{model}` |" for model in models), "|---|---|" + "---|" * len(models)]
    for lens in lenses:
        found = [scores(scenes, lens, model) for model in models]
        lines += [f"| {lens} | {way} |" + "".join(f" {each[way]:.2f} |" for each in found) for way in found[0]]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--lens", nargs="+", choices=LENSES, default=["mild", "wide", "fisheye"])
    parser.add_argument("--model", nargs="+", default=["bicubic-x2", "rt-x2", "cam-x2", "hq-x2"])
    parser.add_argument("--write", action="store_true", help=f"replace the table in {PAGE.name}")
    arguments = parser.parse_args()
    print(text := table([pair for _, pair in Footage(arguments.dataset)], arguments.lens, arguments.model))
    if arguments.write:
        PAGE.write_text(re.sub(rf"{re.escape(HEADER)}.*\n(\|.*\n)*", text, PAGE.read_text()))

"""The whole job once, on a real pair: deploy, upscale two images and a clip, and draw the result."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from diffssr.core.files import atomic_write
from diffssr.core.pair import Pixels
from diffssr.data.images import Picture, read_pair, write_pictures
from diffssr.data.layout import Layout
from diffssr.data.resize import resize_pair, shrink
from diffssr.data.samples import sample_pair
from diffssr.data.video import Timing
from diffssr.data.video_writer import VideoWriter
from diffssr.deploy.run import deploy_bundle
from diffssr.evaluation.metrics import pair_psnr
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.upscale import upscale_files

FRAMES, ZOOM, CAPTION = 12, 2, 34
DETAILS = {"left": np.s_[170:290, 330:530], "right": np.s_[170:290, 280:480]}  # the same part, a disparity apart


def run_demo(folder: Path) -> dict[str, object]:
    hr = sample_pair()
    lr = shrink(hr, 2)
    bundle = deploy_bundle(DEFAULT_MODEL, size=lr.size, output=folder / "bundle").bundle
    inputs = folder / "small-left.png", folder / "small-right.png"
    write_pictures({inputs[0]: Picture(lr.left), inputs[1]: Picture(lr.right)})
    backend = upscale_files(*inputs, output=folder, model=bundle).backend

    with atomic_write(folder / "small.mp4") as draft, closing(VideoWriter(draft, Timing())) as clip:
        for i in range(FRAMES):  # a slow pan
            clip.write(Layout().join(lr.crop(4 * i, i, 320, 232)), float(i / Timing.rate))
    upscale_files(folder / "small.mp4", output=folder / "upscaled.mp4", model=bundle)

    ours, bicubic = read_pair(folder / "left.png", folder / "right.png"), resize_pair(lr, hr.size)
    scores = pair_psnr(bicubic, hr), pair_psnr(ours, hr)
    panels = {f"bicubic, {scores[0]:.2f} dB": bicubic, f"{DEFAULT_MODEL}, {scores[1]:.2f} dB": ours, "ground truth": hr}
    picture = folder / "comparison.png"
    rows = (
        np.hstack([panel(f"{eye}: {name}", getattr(pair, eye)[detail]) for name, pair in panels.items()])
        for eye, detail in DETAILS.items()
    )
    write_pictures({picture: Picture(np.vstack(list(rows)))})
    return {
        "backend": backend,
        "bicubic_psnr": scores[0],
        "psnr": scores[1],
        "picture": picture,
        "video": folder / "upscaled.mp4",
    }


def panel(caption: str, detail: Pixels, zoom: int = ZOOM) -> Pixels:
    """A magnified crop under its caption."""
    image = Image.fromarray(
        np.pad(detail.repeat(zoom, 0).repeat(zoom, 1), ((CAPTION, 0), (2, 2), (0, 0)), constant_values=255)
    )
    ImageDraw.Draw(image).text((6, 5), caption, "black", ImageFont.load_default(20))
    return np.array(image)

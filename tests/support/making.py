"""Inputs that the tests make for themselves."""

import contextlib
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import torch
from PIL import Image

from diffssr.core.pair import StereoPair
from diffssr.model import checkpoint
from diffssr.model.architectures import create
from diffssr.model.compact import CompactConfig
from diffssr.model.lite import LiteConfig
from diffssr.model.paper import PaperConfig

SMALL_PAPER = PaperConfig(2, channels=12, hidden=24, blocks=1, layers=2, window=4, heads=2)
CONFIGS = {
    "paper": SMALL_PAPER,
    "paper x4, strip 3, 1x1": replace(SMALL_PAPER, scale=4, strip=3, kernel=1, channels=16),
    "compact": CompactConfig(2, stages=(1, 1, 1), mlp_kernel=3, takes_noise=True),
    "two passes": CompactConfig(4, channels=8, stages=(1, 0, 1), strip=3, two_pass=True, max_disparity=4),
    "compact x4, plain, strip 3": CompactConfig(4, channels=8, stages=(1, 1), strip=3, differential=False),
    "banded": CompactConfig(2, stages=(1, 1), mlp_kernel=3, window=16, patch=4, match_channels=16, max_disparity=4),
    "lite": LiteConfig(2, channels=8, kernels=(3, 1)),
}


def active_network(config, seed=0):
    """Random weights with no branch near zero."""
    torch.manual_seed(seed)
    network = create(config).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if any(word in name for word in ("beta", "gamma", "table", "noise")):
            parameter.normal_(std=0.5)
        elif "norm" in name:
            parameter += 0.1 * torch.randn_like(parameter)
        elif any(word in name for word in (".out.", "tail.", "_proj", "qkv")):
            parameter *= 8 if "out." in name or "tail" in name else 2
    return network


def save_active_network(path, config, seed=0):
    checkpoint.save(path, active_network(config, seed))
    return path


def noise_pair(width, height, seed=0):
    return StereoPair(*np.random.default_rng(seed).integers(0, 256, (2, height, width, 3), np.uint8))


def drawn_pair(seed, width=256, height=160):
    """Grainy discs, with a disparity of 8."""
    rng = np.random.default_rng(seed)
    canvas = np.full((height, width + 8, 3), 128, np.uint8)
    for _ in range(width * height // 150):
        centre = int(rng.integers(width + 8)), int(rng.integers(height))
        colour = (rng.uniform(0, 255) + rng.normal(0, 25, 3)).clip(0, 255).tolist()
        cv2.circle(canvas, centre, int(2 + 24 * rng.random() ** 3), colour, -1, cv2.LINE_AA)
    canvas = (canvas + rng.normal(0, 4, (*canvas.shape[:2], 1))).clip(0, 255).astype(np.uint8)
    return StereoPair(canvas[:, :width], canvas[:, 8:])


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(array)).save(path, **options)
    return path


def load(path):
    with Image.open(path) as image:
        return np.array(image)


def save_pair(folder, pair):
    return save(folder / "l.png", pair.left), save(folder / "r.png", pair.right)


def write_pairs(folder, count, names=("left/{}.png", "right/{}.png"), **size):
    for i in range(count):
        pair = drawn_pair(i, **size)
        for name, view in zip(names, (pair.left, pair.right), strict=True):
            save(folder / name.format(i), view)
    return folder


def write_video(path, images, rate=25, times=None, bt709=False, audio=False, **container_options):
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream("libx264", rate=rate, options={"crf": "8"})
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = "yuv444p"
        stream.codec_context.time_base = tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if bt709:
            stream.codec_context.colorspace = 1
        audio = container.add_stream("aac", rate=16000, layout="mono") if audio else None
        for i, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame = frame.reformat(format="yuv444p", dst_colorspace="ITU709" if bt709 else "ITU601", dst_color_range=1)
            frame.pts, frame.time_base = round(times[i] * 1000) if times else i, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            tone = np.sin(np.arange(16000 * len(images) // rate, dtype=np.float32) / 5)[None]
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux(audio.encode(frame) + audio.encode())
    return path


def read_video(path):
    """RGB frames and their times, as a player that obeys the tags shows them."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    matrix = "ITU709" if frames[0].colorspace == 1 else "ITU601"
    exact = [f.reformat(format="yuv444p").to_ndarray(format="rgb24", src_colorspace=matrix) for f in frames]
    return exact, [frame.time for frame in frames]


def counting_images(count, width=64, height=32):
    """Side-by-side frames whose level tells their index, with the right half brighter by 100."""
    return [
        np.tile(np.repeat([8 * i % 150, 8 * i % 150 + 100], width // 2)[None, :, None], (height, 1, 3)).astype(np.uint8)
        for i in range(count)
    ]


def files_in(folder):
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and "cache" not in path.parts
    )


def playable_frames(path):
    """How many frames a player gets from a file whose last one may be cut."""
    frames = 0
    with av.open(str(path)) as container, contextlib.suppress(av.InvalidDataError):
        for _ in container.decode(video=0):
            frames += 1
    return frames

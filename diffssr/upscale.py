"""`upscale_files`: images and folders here, and video and bags through a stream."""

from __future__ import annotations

import hashlib
import logging
import mimetypes
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file, local_path, refuse_inside, refuse_overwrite, sha256
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.data import images
from diffssr.data.capture import Capture
from diffssr.data.eyes import EyeCheck
from diffssr.data.folders import find_pairs, image_files, unread
from diffssr.data.images import Picture
from diffssr.data.layout import Layout
from diffssr.data.resize import resize
from diffssr.data.video import VIDEO_SUFFIXES
from diffssr.formats.artifacts import Model
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.live.run import check_outputs, open_stream, run_stream
from diffssr.live.stream import Stream
from diffssr.model.weights import identity
from diffssr.rig import camera_info
from diffssr.rig.rectifier import Rectifier, RigFiles, RoiLike
from diffssr.ros.bags import is_bag
from diffssr.runtime.load import Backend, Order, load_runner
from diffssr.runtime.tiling import MAX_DISPARITY

log = logging.getLogger(__name__)

Job = tuple[str, list[Path]]  # a pair's name, and its one or two files


@dataclass
class Upscaled:
    backend: str
    pairs: int = 0
    skipped: int = 0  # already done by an earlier run
    failed: list[str] = field(default_factory=list)  # in a folder: why each bad or unpaired file was left out


def upscale_files(
    source: PathLike,
    right: PathLike | None = None,
    *,
    output: PathLike,
    model: Model = DEFAULT_MODEL,
    top_bottom: bool = False,
    swap: bool = False,
    joined: bool = False,
    shard: str = "0/1",
    max_skew_ms: float | None = None,
    topics: tuple[str, str] | None = None,
    keep_topics: bool = False,
    rig: RigFiles = (),
    baseline_mm: float | None = None,
    rectify: Order = "after",
    roi: RoiLike | None = None,
    denoise: float | None = None,
    backend: Backend = "auto",
    variant: str | None = None,
    strip: int | None = None,
    max_disparity: int = MAX_DISPARITY,
) -> Upscaled:
    """Upscale images, a folder of pairs, video or a bag. An argument that does not apply to the input is refused.

    Args:
        source: An image, a folder, a video or a bag of both views; with `right`, of the left view alone.
        right: The right view's image, folder or video.
        output: A folder, which gets `left.png` and `right.png` for one pair, or `left/NAME.png` and `right/NAME.png`.
            For one pair it may be an image of both views, and for video or a bag a video or an `.mcap`.
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module`, an .onnx, an .engine or a bundle.
        top_bottom: The views are one above the other. Not needed where the file says so.
        swap: The right view comes first. Not needed where the file says so.
        joined: Each file of the folder holds both views.
        shard: `"i/n"` takes every nth pair of a folder, counting from 0.
        max_skew_ms: Where the eyes pair by time, leave out pictures further apart. By default half a frame.
        topics: A bag's left and right image topics, if it has several.
        keep_topics: Copy a bag's other topics into the `.mcap` too.
        rig: Rig files or a Rectifier. The output is then rectified, and gets `camera_info` files.
        baseline_mm: The distance between the cameras, if the rig's unit is unclear.
        rectify: `after` the network, which then sees the sensor's own pixels, or `before` it.
        roi: The part of the rectified views to upscale, as `"X,Y,W,H"` or a tuple.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is estimated.
        backend: What runs the model: `auto`, `pytorch`, `onnxruntime` or `tensorrt`.
        variant: `int8`, `fp16` or `unfused`: the graph to use, which then fails rather than falls back.
        strip: SSCAM's strip height, which the authors' files do not record.
        max_disparity: The largest disparity, in input pixels. Tiles overlap by it.
    """
    inputs, output = [Path(path) for path in (source, right) if path is not None], local_path(output)
    for path in inputs:
        if not path.exists():
            raise DiffssrError(f"{path} does not exist. Give an image, a folder, a video or a bag.")
    kind, *others = map(_kind, inputs)
    if others not in ([], [kind]):
        raise DiffssrError(f"{source} is {kind}, and {right} is {others[0]}. Give two of a kind.")
    share, capture = _share(shard), Capture(top_bottom=top_bottom, swap=swap, max_skew_ms=max_skew_ms)
    one_picture = kind == "an image" and output.suffix.lower() in images.SUFFIXES - images.STEREO_SUFFIXES
    apart = (kind == "a folder" and not joined) or (kind == "an image" and others and not one_picture)
    for flag, misplaced, use in (
        ("--shard", share.step > 1 and kind != "a folder", "splits a folder"),
        ("--joined", joined and kind != "a folder", "is for a folder"),
        ("--top-bottom", top_bottom and apart, "is for a picture of both views"),
        ("--topics", topics and kind != "a bag", "is for a bag"),
        ("--keep-topics", keep_topics and kind != "a bag", "is for a bag"),
        ("--max-skew", max_skew_ms is not None and (kind == "an image" or joined), "pairs two eyes by time"),
    ):
        if misplaced:
            raise DiffssrError(f"{flag} {use}, and would change nothing for {source}. Leave it out.")
    running: dict[str, Any] = {"backend": backend, "variant": variant, "strip": strip, "max_disparity": max_disparity}
    running |= {"rectify": rectify, "denoise": denoise}

    if kind in ("a video", "a bag"):
        running |= {"rig": rig, "baseline_mm": baseline_mm, "roi": roi, "topics": topics}

        def check(stream: Stream) -> None:
            check_outputs(stream.source, output, frames=None, keep_topics=keep_topics)

        with open_stream(*inputs[:2], model=model, capture=capture, on_start=check, **running) as stream:
            summary = run_stream(stream, output, keep_topics=keep_topics)
        return Upscaled(summary.backend, summary.frames)

    rectifier = Rectifier.of(rig, baseline_mm=baseline_mm).framed(roi)
    pairs = _Pairs(rectifier, capture.layout, output.with_suffix(".camera_info") if one_picture else output)
    if kind == "an image":
        targets = [output] if one_picture else _targets(output)
        for target in targets:
            refuse_overwrite(target, *inputs)
        stored = _read(inputs, capture.layout)
        with load_runner(model, rig=rectifier, **running) as runner:
            pairs.upscale(runner, stored, targets)
        return Upscaled(runner.backend, pairs=1)

    refuse_inside(output, *inputs)
    jobs, unpaired = _joined(inputs) if joined else _listing(inputs, capture)
    originals = {file.resolve() for _, files in jobs for file in files}  # an input may be a link into the output
    for target in (target for name, _ in jobs for target in _targets(output, name)):
        if target.resolve() in originals:
            raise DiffssrError(f"The output {target} is also an input, through a link. Choose another output.")
    # What is left at its default is left out, so that the stamps of earlier releases still match.
    framing = (rectify, rectifier.roi, rectifier.resize, denoise)
    settings = repr((identity(model), capture.layout, variant, strip, max_disparity))
    settings += "" if framing == ("after", None, None, None) else repr(framing)
    with load_runner(model, rig=rectifier, **running) as runner:
        return _batch(runner, pairs, jobs[share], unpaired[share], output, settings)


def _kind(path: Path) -> str:
    if is_bag(path):
        return "a bag"
    if path.is_dir():
        return "a folder"
    return "an image" if path.suffix.lower() in images.SUFFIXES | images.UNREAD_SUFFIXES else "a video"


def _share(shard: str) -> slice:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise DiffssrError(f"--shard {shard} is not i/n with i from 0 to n-1. The second of four is 1/4.")
    return slice(int(match[1]), None, int(match[2]))


def _targets(folder: Path, name: str | None = None) -> list[Path]:
    """Where a pair's views go: a batch's by its `name`."""
    suffix, kind = folder.suffix.lower(), mimetypes.guess_type(folder.name)[0] or ""
    is_file = suffix in {*VIDEO_SUFFIXES, *images.SUFFIXES, ".mcap"} or kind.startswith(("image", "video"))
    if is_file and not folder.is_dir():
        raise DiffssrError(
            f"These pictures cannot be written as {folder.name}. Name a folder, or record with `diffssr stream`."
        )
    return [folder / (f"{eye}.png" if name is None else f"{eye}/{name}.png") for eye in ("left", "right")]


def _listing(folders: list[Path], capture: Capture) -> tuple[list[Job], list[Path]]:
    listing = find_pairs(*folders, max_skew_ns=capture.max_skew_ns)
    if capture.max_skew_ms is not None and not listing.pairs[0].stamps:
        raise DiffssrError(f"--max-skew pairs two eyes by time, and {folders[0]} pairs by name. Leave it out.")
    return [(pair.name, [pair.left, pair.right]) for pair in listing.pairs], listing.unpaired


def _joined(folders: list[Path]) -> tuple[list[Job], list[Path]]:
    jobs = [(path.relative_to(folders[0]).with_suffix("").as_posix(), [path]) for path in image_files(folders[0])]
    if others := unread(folders[0]):
        log.warning("%s", others)
    if len(folders) > 1 or not jobs or len(dict(jobs)) < len(jobs):
        raise DiffssrError("--joined takes one folder of images whose names differ by more than their suffix.")
    return jobs, []


def _batch(
    runner: Runner, pairs: _Pairs, jobs: list[Job], unpaired: list[Path], output: Path, settings: str
) -> Upscaled:
    """Each output notes what it was made from, so a second run redoes only what is missing, cut or stale."""
    result = Upscaled(runner.backend, failed=[f"{path} has no other view." for path in unpaired])
    for name, files in progress(jobs, "upscaling", "pair"):
        targets = _targets(output, name)
        try:
            hashes = [sha256(existing_file(file, "an image")) for file in files]
            # Only a rig's geometry, which depends on the size, needs the pictures decoded.
            stored = _read(files, pairs.flags, files[0].parent) if pairs.rectifier.has_rig else None
        except (DiffssrError, OSError) as error:
            result.failed.append(str(error))
            continue
        geometry = repr(pairs.rectifier.rig_for(stored.views[0].size)) if stored else ""
        stamp = hashlib.sha256(repr((settings + geometry, hashes)).encode()).hexdigest()
        if all(images.read_stamp(target) == stamp for target in targets):
            result.skipped += 1
            if stored:
                pairs.describe(stored.views[0].size, runner.scale)
            continue
        try:
            stored = stored or _read(files, pairs.flags, files[0].parent)
        except DiffssrError as error:
            result.failed.append(str(error))
            continue
        pairs.upscale(runner, stored, targets, stamp)  # a failure here would only recur, so it ends the batch
        result.pairs += 1
    result.backend = runner.backend  # a graph's is settled by its first pair
    return result


class _Stored(NamedTuple):
    views: list[Picture]  # in the order of the files
    layout: Layout
    halves: bool


def _read(files: list[Path], flags: Layout, among: Path | None = None) -> _Stored:
    if len(files) == 1:
        views, layout = images.read_views(files[0], flags, among=among)
    else:
        views, layout = [images.read_picture(file, among=among) for file in files], flags
    images.as_pair(views[0], views[1], " and ".join(map(str, files)))
    return _Stored(views, layout, halves=len(files) == 1)


class _Pairs:
    """Takes the pairs of one run from their files to their outputs."""

    def __init__(self, rectifier: Rectifier, flags: Layout, info_folder: Path) -> None:
        self.rectifier, self.flags, self._check = rectifier, flags, EyeCheck(rectifier, flags)
        self._info_folder, self._described = info_folder, list[Size]()
        for name in camera_info.FILES if rectifier.has_rig else ():
            refuse_overwrite(info_folder / name, *rectifier.files)

    def upscale(self, runner: Runner, stored: _Stored, targets: list[Path], stamp: str = "") -> None:
        views, layout, halves = stored
        self._check([view.rgb for view in views], layout, halves=halves)
        views = views[::-1] if layout.swap else views
        pair = runner(StereoPair(views[0].rgb, views[1].rgb))
        alphas = self._alphas(views, pair.size)
        if len(targets) == 1:
            alpha = np.concatenate(alphas, layout.axis) if alphas else None
            results = [Picture(layout.join(pair), alpha, all(view.grey for view in views))]
        else:
            results = [
                Picture(rgb, None if view.alpha is None else alphas[eye], view.grey)
                for eye, (rgb, view) in enumerate(zip((pair.left, pair.right), views, strict=True))
            ]
        self.describe(views[0].size, runner.scale)
        images.write_pictures(dict(zip(targets, results, strict=True)), stamp=stamp)

    def _alphas(self, views: list[Picture], size: Size) -> list[Pixels]:
        """Both views', rectified and framed like their pictures, or none."""
        if all(view.alpha is None for view in views):
            return []
        given = (np.full_like(view.rgb[..., :1], 255) if view.alpha is None else view.alpha for view in views)
        moved = self.rectifier(StereoPair(*given), interpolation=cv2.INTER_CUBIC)
        return [resize(view[..., :1], size) for view in (moved.left, moved.right)]

    def describe(self, raw: Size, scale: int) -> None:
        """Write the first pair's camera_info."""
        if raw in self._described:
            return
        self._described.append(raw)
        size = Size(*(side * scale for side in self.rectifier.size_for(raw)))
        projections = self.rectifier.projections(size)
        if len(self._described) > 1:
            if projections:
                log.warning(camera_info.OTHER_SIZE, self._info_folder, self._described[0], raw)
        elif projections:
            camera_info.write_camera_info(self._info_folder, projections, size, self.rectifier.rotations)
        elif (self._info_folder / camera_info.FILES[0]).exists():
            log.warning("The camera_info in %s is from an earlier run, and does not describe this.", self._info_folder)

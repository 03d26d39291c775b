"""`upscale_files`: images and folders here, and video and bags through a stream."""

from __future__ import annotations

import hashlib
import mimetypes
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from diffssr.core.claim import claimed
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file, local_path, refuse_inside, refuse_overwrite, sha256
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.core.progress import progress
from diffssr.data import images
from diffssr.data.capture import Capture
from diffssr.data.folders import image_files, some
from diffssr.data.images import Picture
from diffssr.data.reader import ImageRecording, open_recording
from diffssr.data.recording import Recording, Take, TimedPair
from diffssr.data.resize import resize
from diffssr.data.video import VIDEO_SUFFIXES
from diffssr.formats.artifacts import Model
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.live.opening import source_of
from diffssr.live.output import Output
from diffssr.live.run import open_stream
from diffssr.live.sinks import NOT_A_VIDEO
from diffssr.rig.camera_info import InfoFolder
from diffssr.rig.framing import RoiLike
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.rig.tiles import MAX_DISPARITY
from diffssr.ros.parts import is_bag
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.load import Backend, Order, load_runner
from diffssr.runtime.models import resolve

EYES = ("left", "right")
# The notes in a batch's outputs: a hash of all that made the picture, and a hash of the run that it belongs to.
STAMP, RUN = "diffssr", "diffssr run"


@dataclass
class Upscaled:
    backend: str
    pairs: int = 0
    skipped: int = 0  # already done by an earlier run
    failed: list[str] = field(default_factory=list)  # in a folder: why each bad or unpaired file was left out
    model: str = ""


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
    bit_depth: int | None = None,
    topics: tuple[str, str] | None = None,
    qp: int | None = None,
    keep_topics: bool | None = None,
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
        bit_depth: How many bits of a 16-bit picture are used. By default the fewest that hold its values.
        topics: A bag's left and right image topics, if it has several.
        qp: A video's H.264 quantiser, from 0 to 51. A higher one gives a smaller file with less detail. By default 6.
        keep_topics: From a bag to an .mcap the other topics are copied too, unless this is False.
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
    output, share = local_path(output), _share(shard)
    capture = Capture(top_bottom=top_bottom, swap=swap, joined=joined, max_skew_ms=max_skew_ms, bit_depth=bit_depth)
    framed = Rig.of(rig).framed(roi)
    if not is_bag(source):  # a bag's own rig comes before a bundle's
        framed = resolve(model, strip).completed(framed)
    recording = open_recording(source, right, capture=capture, topics=topics, rig=framed, baseline_mm=baseline_mm)
    running: dict[str, Any] = {"backend": backend, "variant": variant, "strip": strip, "max_disparity": max_disparity}
    running |= {"rectify": rectify, "denoise": denoise, "rig": recording.rig}
    if share.step > 1 and not (isinstance(recording, ImageRecording) and recording.is_folder):
        raise DiffssrError(f"--shard splits a folder, and would change nothing for {source}. Leave it out.")
    if not isinstance(recording, ImageRecording):
        running["baseline_mm"] = baseline_mm  # for a bundle's rig, if a bag has none
        return _upscale_stream(recording, Output(output, qp=qp, keep_topics=keep_topics), model, running)
    if qp is not None:
        raise DiffssrError(NOT_A_VIDEO)
    if keep_topics is not None:
        raise DiffssrError(f"--keep-topics is for a bag, and would change nothing for {source}. Leave it out.")
    if recording.is_folder:
        return _upscale_folder(recording, output, model, running, share)
    return _upscale_pair(recording, output, model, running)


def _upscale_stream(recording: Recording, output: Output, model: Model, running: dict[str, Any]) -> Upscaled:
    with open_stream(source_of(recording), model=model, on_start=output.check, **running) as stream:
        summary = output.run(stream)
    return Upscaled(summary.backend, summary.frames, model=summary.model or "")


def _upscale_pair(recording: ImageRecording, output: Path, model: Model, running: dict[str, Any]) -> Upscaled:
    one_picture = output.suffix.lower() in images.SUFFIXES - images.STEREO_SUFFIXES
    targets = [output] if one_picture else _targets(output)
    for target in targets:
        refuse_overwrite(target, *recording.files)
    writer = _PairWriter(recording.rig, output.with_suffix(".camera_info") if one_picture else output)
    (timed,) = recording
    recording.check()
    with ExitStack() as held:
        if not one_picture:
            recording.refuse_idle_split()
            held.enter_context(claimed(output, "pair"))
        runner = held.enter_context(load_runner(model, **running))
        writer.write(runner, timed, targets)
    return Upscaled(runner.backend, pairs=1, model=runner.model)


def _upscale_folder(
    recording: ImageRecording, output: Path, model: Model, running: dict[str, Any], share: slice
) -> Upscaled:
    recording.refuse_idle_split()
    refuse_inside(output, *recording.files[:2])
    takes, settings = list(recording.takes()), _settings(recording, model, running)
    run = _hashed((settings, [str(path.resolve()) for path in recording.files if path.is_dir()]))[:16]
    targets = {target for take in takes for target in _targets(output, take.name)}
    originals = {file.resolve() for file in recording.files}  # an input may be a link into the output
    if clashes := sorted(target for target in targets if target.resolve() in originals):
        raise DiffssrError(f"The output {clashes[0]} is also an input, through a link. Choose another output.")
    batch = _Batch(recording, output, settings, run)
    recording.check()
    with claimed(output, f"{run}-of-{share.step}", share.start):
        _refuse_strangers(output, targets, run)
        with load_runner(model, **running) as runner:
            result = Upscaled(runner.backend, model=runner.model)
            result.failed += [f"{path} has no other view." for path in recording.listing.unpaired[share]]
            for take in progress(takes[share], "upscaling", "pair"):
                batch.upscale(runner, take, result)
            result.backend = runner.backend  # a graph's is settled by its first pair
    return result


def _settings(recording: Recording, model: Model, running: dict[str, Any]) -> str:
    """All that decides a batch's pixels, besides each pair's files and geometry."""
    graph = (running["variant"], running["strip"], running["max_disparity"])
    settings = repr((resolve(model).identity(), recording.capture.layout, *graph))
    # What is left at its default is left out, so that the stamps of earlier releases still match.
    framing = (running["rectify"], recording.rig.roi, recording.rig.resize, running["denoise"])
    settings += "" if framing == ("after", None, None, None) else repr(framing)
    return settings + ("" if recording.depth.bits is None else f"{recording.depth.bits} bits")


def _refuse_strangers(output: Path, targets: set[Path], run: str) -> None:
    """Pictures that this run will not replace may stay only if the same run made them, from inputs that are gone."""
    present = (path for eye in EYES if (output / eye).is_dir() for path in image_files(output / eye))
    if strangers := [path for path in present if path not in targets and images.read_notes(path).get(RUN) != run]:
        raise DiffssrError(
            f"{output} holds pictures of another run, which would mix with these: {some(strangers)}. "
            "Choose another folder, or delete them."
        )


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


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
    return [folder / (f"{eye}.png" if name is None else f"{eye}/{name}.png") for eye in EYES]


class _Batch:
    """Each output notes what it was made from, so a second run redoes only what is missing, cut or stale."""

    def __init__(self, recording: ImageRecording, output: Path, settings: str, run: str) -> None:
        self._recording, self._output = recording, output
        self._settings, self._run = settings, run
        self._writer = _PairWriter(recording.rig, output)

    def upscale(self, runner: FramedRunner, take: Take, result: Upscaled) -> None:
        """A bad pair is noted in `result`. A failure of the model or the disk would only recur, so it is raised."""
        rig, targets = self._recording.rig, _targets(self._output, take.name)
        try:
            hashes = [sha256(existing_file(file, "an image")) for file in take.files]
            # Only a rig's geometry, which depends on the size, needs the pictures decoded.
            timed = self._read(take) if rig.has_cameras else None
            geometry = repr(rig.plan(timed.pair.size).geometry) if timed else ""
            stamp = _hashed((self._settings + geometry, hashes))
            is_done = all(images.read_notes(target).get(STAMP) == stamp for target in targets)
            timed = timed if timed or is_done else self._read(take)
        except (DiffssrError, OSError) as error:
            result.failed.append(str(error))
            return
        if timed and not is_done:
            self._writer.write(runner, timed, targets, {STAMP: stamp, RUN: self._run})
            result.pairs += 1
            return
        result.skipped += 1
        if timed:
            self._writer.describe(timed.pair.size, runner)

    def _read(self, take: Take) -> TimedPair:
        timed = self._recording.read(take)
        if misfit := self._recording.misfit(timed):
            raise DiffssrError(misfit)
        return timed


class _PairWriter:
    """Upscales the pairs of one run into their files, with their alpha and their `camera_info`."""

    def __init__(self, rig: Rig, info_folder: Path) -> None:
        self._rig, self._info = rig, InfoFolder(info_folder, rig.files)

    def write(
        self, runner: FramedRunner, timed: TimedPair, targets: list[Path], notes: dict[str, str] | None = None
    ) -> None:
        pair, layout = runner(timed.pair), timed.arrangement.layout
        notes = {images.MODEL_NOTE: Path(runner.model).name} | (notes or {})
        alphas = self._alphas(timed.views, pair.size)
        greys = [view.pixels.ndim == 2 for view in timed.views]
        views = pair.views if all(greys) else (pair.left, pair.right)
        if len(targets) == 1:
            alpha = np.concatenate(alphas, layout.axis) if alphas else None
            results = [Picture(np.concatenate(views, layout.axis), alpha, all(greys))]
        else:
            kept = [None if view.alpha is None else alphas[eye] for eye, view in enumerate(timed.views)]
            results = list(map(Picture, views, kept, greys))
        self.describe(timed.pair.size, runner)
        images.write_pictures(dict(zip(targets, results, strict=True)), notes=notes)

    def describe(self, raw: Size, runner: FramedRunner) -> None:
        plan = self._rig.plan(raw)
        size = Size(plan.size.width * runner.scale, plan.size.height * runner.scale)
        self._info.describe(plan.projections(size), size, plan.rotations, runner.model)

    def _alphas(self, views: list[Picture], size: Size) -> list[Pixels]:
        """Both views', rectified and framed like their pictures, or none."""
        if all(view.alpha is None for view in views):
            return []
        opaque = np.full(views[0].pixels.shape[:2], 255, np.uint8)
        given = StereoPair(*(opaque if view.alpha is None else view.alpha for view in views))
        moved = self._rig.rectify(given, interpolation=cv2.INTER_CUBIC).greyed()
        return [resize(view[..., None], size)[..., 0] for view in moved.views]

"""`upscale_files`: images, folders and video."""

from __future__ import annotations

import hashlib
import logging
import mimetypes
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file, refuse_inside, refuse_overwrite, sha256
from diffssr.core.pair import StereoPair
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.data import images
from diffssr.data.folders import find_pairs, image_files
from diffssr.data.images import Picture
from diffssr.data.layout import Layout
from diffssr.data.resize import resize
from diffssr.data.video import VIDEO_SUFFIXES
from diffssr.formats.artifacts import identity
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.live.run import open_stream, run_stream
from diffssr.live.settings import Capture
from diffssr.runtime.load import Backend, load_runner
from diffssr.runtime.tiling import MAX_DISPARITY

log = logging.getLogger(__name__)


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
    model: PathLike = DEFAULT_MODEL,
    top_bottom: bool = False,
    swap: bool = False,
    joined: bool = False,
    shard: str = "0/1",
    backend: Backend = "auto",
    variant: str | None = None,
    strip: int | None = None,
    max_disparity: int = MAX_DISPARITY,
) -> Upscaled:
    """Upscale two images, one image of both views, a folder of pairs, two folders, or one or two videos.

    One pair gives `output/left.png` and `right.png`, or one picture if `output` ends like an image. A folder gives
    `output/left/NAME.png` and `output/right/NAME.png`; `joined` says that each of its files holds both views.
    `shard="i/n"` takes every nth pair of a folder, counting from 0.
    """
    inputs, output, layout = (
        [Path(path) for path in (source, right) if path is not None],
        Path(output),
        Layout(top_bottom, swap),
    )
    for path in inputs:
        if not path.exists():
            raise DiffssrError(f"{path} does not exist. Give an image, a folder or a video.")
    share = _share(shard)
    if share.step > 1 and not inputs[0].is_dir():
        raise DiffssrError("--shard splits a folder, and this is one file. Leave it out.")

    def open_runner() -> Runner:
        return load_runner(model, backend=backend, variant=variant, strip=strip, max_disparity=max_disparity)

    if inputs[0].is_dir():
        refuse_inside(output, *inputs)
        jobs, unpaired = _listing(inputs, joined=joined)
        originals = {file.resolve() for _, files in jobs for file in files}  # an input may be a link into the output
        for target in (target for name, _ in jobs for target in _targets(output, name)):
            if target.resolve() in originals:
                raise DiffssrError(f"The output {target} is also an input, through a link. Choose another output.")
        settings = repr((identity(model), layout, variant, strip, max_disparity))
        with open_runner() as runner:
            return _batch(runner, jobs[share], unpaired[share], output, layout, settings)
    if inputs[0].suffix.lower() in images.SUFFIXES:
        targets = [output] if output.suffix.lower() in images.SUFFIXES - {".mpo"} else _targets(output)
        for target in targets:
            refuse_overwrite(target, *inputs)
        views = _read(inputs, layout)
        with open_runner() as runner:
            _upscale(runner, views, targets, layout)
        return Upscaled(runner.backend, pairs=1)
    capture = Capture(top_bottom=top_bottom, swap=swap)
    with open_stream(
        *inputs[:2],
        model=model,
        capture=capture,
        backend=backend,
        variant=variant,
        strip=strip,
        max_disparity=max_disparity,
    ) as stream:
        summary = run_stream(stream, output)
    return Upscaled(summary.backend, summary.frames)


def _share(shard: str) -> slice:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise DiffssrError(f"--shard {shard} is not i/n with i from 0 to n-1. The second of four is 1/4.")
    return slice(int(match[1]), None, int(match[2]))


def _targets(folder: Path, name: str | None = None) -> list[Path]:
    """Where a pair's views go: a batch's by its `name`."""
    suffix, kind = folder.suffix.lower(), mimetypes.guess_type(folder.name)[0] or ""
    if (suffix in {*VIDEO_SUFFIXES, *images.SUFFIXES} or kind.startswith(("image", "video"))) and not folder.is_dir():
        raise DiffssrError(
            f"These pictures cannot be written as {folder.name}. Name a folder, or make a video with `diffssr stream`."
        )
    return [folder / (f"{eye}.png" if name is None else f"{eye}/{name}.png") for eye in ("left", "right")]


def _listing(folders: list[Path], *, joined: bool) -> tuple[list[tuple[str, list[Path]]], list[Path]]:
    if not joined:
        listing = find_pairs(*folders)
        return [(pair.name, [pair.left, pair.right]) for pair in listing.pairs], listing.unpaired
    jobs = [(path.relative_to(folders[0]).with_suffix("").as_posix(), [path]) for path in image_files(folders[0])]
    if len(folders) > 1 or not jobs or len(dict(jobs)) < len(jobs):
        raise DiffssrError("--joined takes one folder of images whose names differ by more than their suffix.")
    return jobs, []


def _batch(
    runner: Runner,
    jobs: list[tuple[str, list[Path]]],
    unpaired: list[Path],
    output: Path,
    layout: Layout,
    settings: str,
) -> Upscaled:
    result = Upscaled(runner.backend, failed=[f"{path} has no other view." for path in unpaired])
    for name, files in progress(jobs, "upscaling", "pair"):
        targets = _targets(output, name)
        try:
            # Each output notes what it was made from, so a second run redoes only what is missing or stale.
            stamp = hashlib.sha256(
                repr((settings, [sha256(existing_file(file, "an image")) for file in files])).encode()
            ).hexdigest()
            if all(images.read_stamp(target) == stamp for target in targets):
                result.skipped += 1
                continue
            views = _read(files, layout)
        except (DiffssrError, OSError) as error:
            result.failed.append(str(error))
            continue
        _upscale(runner, views, targets, layout, stamp)  # a failed write would only fail again, so it ends the batch
        result.pairs += 1
    return result


def _read(files: list[Path], layout: Layout) -> list[Picture]:
    views = [images.read_picture(file) for file in files] if len(files) == 2 else images.read_mpo(files[0])
    if views is None:
        whole = images.read_picture(files[0])
        halves = layout.halves(whole.rgb, str(files[0]))
        alphas = (None, None) if whole.alpha is None else layout.halves(whole.alpha)
        views = [Picture(rgb, alpha, whole.grey) for rgb, alpha in zip(halves, alphas, strict=True)]
    images.as_pair(views[0], views[1], " and ".join(map(str, files)))
    return views[::-1] if layout.swap else views


def _upscale(runner: Runner, views: list[Picture], targets: list[Path], layout: Layout, stamp: str = "") -> None:
    pair = runner(StereoPair(views[0].rgb, views[1].rgb))
    results = [
        Picture(rgb, None if view.alpha is None else resize(view.alpha, pair.size), view.grey)
        for rgb, view in zip((pair.left, pair.right), views, strict=True)
    ]
    if len(targets) == 1:
        alphas = [np.full_like(view.rgb[..., :1], 255) if view.alpha is None else view.alpha for view in results]
        alpha = np.concatenate(alphas, layout.axis) if any(view.alpha is not None for view in results) else None
        results = [Picture(layout.join(pair), alpha, all(view.grey for view in results))]
    images.write_pictures(dict(zip(targets, results, strict=True)), stamp=stamp)

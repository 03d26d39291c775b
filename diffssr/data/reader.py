"""`open_recording`: the one reader of images, folders, video and bags, for every command."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.data import images
from diffssr.data.capture import Capture
from diffssr.data.folders import Listing, find_joined, find_pairs
from diffssr.data.images import Picture
from diffssr.data.layout import Layout
from diffssr.data.recording import GLANCES, Recording, Take, TimedPair
from diffssr.data.stamps import SECOND, folder_stamps
from diffssr.data.video import StereoVideo, Timing
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.ros.bags import StereoBag
from diffssr.ros.parts import is_bag

log = logging.getLogger(__name__)

IMAGE, FOLDER, VIDEO, BAG = "an image", "a folder", "a video", "a bag"


def open_recording(
    source: PathLike,
    right: PathLike | None = None,
    *,
    capture: Capture | None = None,
    topics: tuple[str, str] | None = None,
    rig: RigFiles = (),
    baseline_mm: float | None = None,
    untouched: bool = False,
) -> Recording:
    """Timed pairs with their rig. A setting that does not apply to the source is refused.

    Args:
        source: An image, a folder, a video or a bag of both views; with `right`, of the left view alone.
        right: The right view's image, folder or video.
        capture: The layout of the views, how the eyes pair, and the bit depth.
        topics: A bag's left and right image topics, if it has several.
        rig: The cameras and the framing. Without cameras, a bag's own serve.
        baseline_mm: In place of the rig's.
        untouched: The pairs will not be rectified, so a bag's own rig is left out and its raw topics are preferred.
    """
    paths = [Path(path) for path in (source, right) if path is not None]
    kind, capture = _kind(paths), capture or Capture()
    if topics and kind != BAG:
        raise DiffssrError(f"--topics chooses among a bag's topics, and {source} is {kind}. Leave it out.")

    def opened(settings: Capture) -> Recording:
        if kind == BAG:
            recording: Recording = TopicRecording(paths[0], settings, Rig.of(rig), topics, baseline_mm, untouched)
        else:
            recording_type = VideoRecording if kind == VIDEO else ImageRecording
            recording = recording_type(paths, settings, Rig.of(rig, baseline_mm=baseline_mm))
        recording.measure_depth()
        return recording

    recording = opened(capture)
    if recording.is_top_bottom():
        log.warning("The views of %s are one above the other, so it is read as with --top-bottom.", recording.name)
        recording = opened(replace(capture, top_bottom=True))
    recording.fit_rig()
    if isinstance(recording, ImageRecording):
        recording.refuse_wrong_rig()
    return recording


def _kind(paths: list[Path]) -> str:
    kinds = []
    for path in paths:
        if not os.path.exists(path):
            raise DiffssrError(f"{path} does not exist. Give an image, a folder of pairs, a video or a bag.")
        is_image = path.suffix.lower() in images.SUFFIXES | images.UNREAD_SUFFIXES
        kinds.append(BAG if is_bag(path) else FOLDER if path.is_dir() else IMAGE if is_image else VIDEO)
    if kinds[0] == BAG and len(kinds) > 1:
        raise DiffssrError(f"{paths[0]} holds both eyes. Give it alone, and choose its topics with --topics.")
    if kinds[0] != kinds[-1]:
        raise DiffssrError(f"{paths[0]} is {kinds[0]}, and {paths[-1]} is {kinds[-1]}. Give two of a kind.")
    return kinds[0]


class ImageRecording(Recording):
    """One pair of images, or a folder of them."""

    def __init__(self, paths: list[Path], capture: Capture, rig: Rig) -> None:
        self.is_folder = paths[0].is_dir()
        self.listing = _listing(paths, capture)
        stamps, step = folder_stamps(paths[0], self.listing, capture.fps)
        super().__init__(paths, capture, rig, Timing(Fraction(SECOND, step).limit_denominator(10)) if step else None)
        pairs = self.listing.pairs
        used = {"fps": True, "joined": self.is_folder, "max_skew_ms": pairs[0].stamps is not None}
        capture.refuse_idle(self.name, used)
        self._all = [
            Take(pair.name, partial(images.read_stored, pair.files), times, pair.files)
            for pair, times in zip(pairs, stamps, strict=True)
        ]
        self.apart, self.count = len(pairs[0].files) == 2, len(pairs)
        self.files += [file for pair in pairs for file in pair.files] + self.listing.unpaired
        self.pairer.dropped = len(self.listing.unpaired)

    def takes(self) -> Iterator[Take]:
        return self._takes()

    def _takes(self) -> Iterator[Take]:
        return iter(self._all)

    def glance(self) -> Iterator[Take]:
        """Spread over the whole folder, so that every shard of it judges alike."""
        last = len(self._all) - 1
        return (self._all[i] for i in sorted({last * i // (GLANCES - 1) for i in range(GLANCES)}))

    def select(self, wanted: Callable[[int], bool]) -> Iterator[TimedPair]:
        """A pair that the rig does not fit is left out, with a warning."""
        for timed in super().select(wanted):
            if error := self.misfit(timed):
                log.warning("Left out: %s", error)
            else:
                yield timed

    def misfit(self, timed: TimedPair) -> str | None:
        """Why the rig or the region does not fit a pair, if it does not."""
        try:
            self.rig.plan(timed.pair.size)
        except DiffssrError as error:
            return f"{timed.take.files[0]} is of {timed.pair.size} views. {error}"
        return None

    def refuse_wrong_rig(self) -> None:
        """A rig that fits none of the pairs that are glanced at is the wrong rig."""
        errors = []
        for take in self.glance() if self.rig.has_cameras or self.rig.roi else ():
            try:
                timed = self.read(take)
            except DiffssrError:  # a bad pair is reported when its turn comes
                continue
            if (error := self.misfit(timed)) is None:
                return
            errors.append(error)
        if errors:
            raise DiffssrError(errors[0])

    def refuse_unpaired(self) -> None:
        self.listing.complete()


def _listing(paths: list[Path], capture: Capture) -> Listing:
    if not paths[0].is_dir():
        return Listing.of_one(paths)
    if capture.joined:
        return find_joined(paths)
    return find_pairs(*paths, max_skew_ns=capture.max_skew_ns)


class VideoRecording(Recording):
    def __init__(self, paths: list[Path], capture: Capture, rig: Rig) -> None:
        self._open = partial(StereoVideo, paths, capture.layout, capture.fps)
        video = self._open()
        super().__init__(paths, capture, rig, video.timing)
        self._unread: StereoVideo | None = video
        self.apart, self.count = len(video.eyes) == 2, video.frames
        self.stated, self.audio = video.timing.stereo, paths[0]
        capture.refuse_idle(self.name, {"max_skew_ms": self.apart, "fps": video.bare})
        self._bits = video.bits

    @property
    def loses_bits(self) -> bool:
        return self._bits > 8

    def _takes(self) -> Iterator[Take]:
        video, self._unread = self._unread or self._open(), None
        with closing(video):
            for i, shots in enumerate(video.pictures(self.pairer)):
                load = partial(_decoded, [Picture(image) for image, _ in shots], self.stated)
                yield Take(f"frame {i} of {self.files[0].name}", load, (shots[0][1], shots[-1][1]))


def _decoded(pictures: list[Picture], stated: Layout | None) -> tuple[list[Picture], Layout | None]:
    return pictures, stated


class TopicRecording(Recording):
    """The stereo camera of a bag. Its `rig` is the given one, or else the bag's own."""

    def __init__(
        self,
        path: Path,
        capture: Capture,
        rig: Rig,
        topics: tuple[str, str] | None,
        baseline_mm: float | None,
        untouched: bool,
    ) -> None:
        capture.refuse_idle(str(path), {"fps": True, "max_skew_ms": True})
        self.bag = bag = StereoBag(
            path, topics, rig, baseline_mm=baseline_mm, top_bottom=capture.top_bottom, swap=capture.swap, raw=untouched
        )
        super().__init__([path], capture, bag.rig, Timing(bag.rate) if bag.rate and not capture.fps else None)
        if capture.flip and self.rig.has_cameras and not rig.has_cameras:
            raise DiffssrError(f"The rig in {path} is of its pictures as they were recorded. Leave out --flip.")
        self.apart, self.count = len(bag.topics) == 2, bag.count
        self.files += bag.files
        self._has_own_rig = not rig.has_cameras

    def _takes(self) -> Iterator[Take]:
        for i, shots in enumerate(self.bag.frames(self.pairer)):
            load = partial(_decoded, [Picture(shot.image) for shot in shots], None)
            own = shots[0].rig if self._has_own_rig else None
            yield Take(f"frame {i} of {self.files[0].name}", load, (shots[0].ns, shots[-1].ns), rig=own)

"""Finding the stereo pairs in a folder."""

from __future__ import annotations

import logging
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.core.pairing import HALF_FRAME, Pairer
from diffssr.data.images import NAMES, SUFFIXES, UNREAD_SUFFIXES, read_pair
from diffssr.data.marks import CONVENTIONS, READINGS, FoundFile, View, is_marked
from diffssr.data.video import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

TIME = re.compile(r"(?<![0-9.])([0-9]{13,19}|[0-9]{10}(?:\.[0-9]{1,9}|_[0-9]{9}))$")
# In nanoseconds.
UNIX_TIMES = range(10**18, 41 * 10**17)  # the years 2001 to 2099
SHORTEST_STEP, USUAL_STEP, LONGEST_STEP = 10**6, 10**9 // 30, 10**10
LONGEST_SKEW = 10**8  # by default, however far apart the frames are


@dataclass(frozen=True)
class PairFiles:
    name: str  # relative, without the marks or a suffix; unique in its folder
    files: tuple[Path, ...]  # the left and the right view's, or one of both
    stamps: tuple[int, int] | None = None  # in nanoseconds, where the files are named by their times

    @property
    def sequence(self) -> str:
        return self.name.rpartition("/")[0]

    def read(self) -> StereoPair:
        return read_pair(*self.files)


@dataclass(frozen=True)
class Listing:
    pairs: list[PairFiles]
    unpaired: list[Path]
    step: int | None = None  # the usual nanoseconds between stamps

    @classmethod
    def of_one(cls, files: list[Path]) -> Listing:
        return cls([PairFiles(files[0].stem, tuple(files))], [])

    def complete(self) -> list[PairFiles]:
        """The pairs, provided that no file lacks its partner. Cameras that stamp their pictures may drop some."""
        if self.unpaired and not self.pairs[0].stamps:
            raise DiffssrError(f"No other view for {some(self.unpaired)}. Add it, or move the file away.")
        if self.unpaired:
            log.warning("Left out, with no other view at their time: %s.", some(self.unpaired))
        return self.pairs


def some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:10])) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")


def unread(folder: Path) -> str:
    """A sentence on the pictures and videos below a folder that are not read as its images, if it has any."""
    paths = image_files(folder, suffixes={*UNREAD_SUFFIXES, *VIDEO_SUFFIXES, ".avi", ".avif", ".gif", ".jp2"})
    return f"Only {NAMES} files are read from a folder, and not {some(paths)}." if paths else ""


def image_files(folder: Path, beside: Path | None = None, suffixes: set[str] = SUFFIXES) -> list[Path]:
    """The visible images below a folder, with numbers in their names in numeric order.

    A folder that links lead to is listed once, and once more for each link that names it as an eye. Links to
    `beside`, the other eye's folder, are not followed.
    """
    if not folder.is_dir():
        raise DiffssrError(f"{folder} is not a folder. Check the path.")
    found, waiting = [], deque([(folder, folder.resolve(), "")])
    others = {*folder.resolve().parents, (beside or folder).resolve()} - {folder.resolve()}
    listed, followed = {("", other) for other in others}, set()
    while waiting:
        place, real, alias = waiting.popleft()
        if (alias, real) in listed:
            continue
        listed.add((alias, real))
        for path in sorted(place.iterdir()):
            if path.name.startswith(".") or path.name == "__MACOSX":
                continue
            if not path.is_dir():
                found += [path] if path.suffix.lower() in suffixes else []
            elif not path.is_symlink():
                waiting.appendleft((path, real / path.name, alias))  # real folders first, so they keep their names
            elif not real.is_relative_to(target := path.resolve()) and real / path.name not in followed:
                followed.add(real / path.name)
                waiting.append((path, target, str(path) if is_marked(path.name) and path.name != target.name else ""))
    return sorted(found, key=_natural)


def find_pairs(folder: Path, right: Path | None = None, *, max_skew_ns: int | None = None) -> Listing:
    """The pairs of one folder, or of a folder for each eye. Files that are named by their times pair by time."""
    roots = [(None, folder, None)] if right is None else [(0, folder, right), (1, right, folder)]
    entries = [
        FoundFile(at, at.relative_to(root), eye) for eye, root, other in roots for at in image_files(root, other)
    ]
    lone: list[Path] = []
    for reading in READINGS:
        conventions: dict[str, list[View]] = defaultdict(list)
        for view in reading(entries):
            conventions[view.convention].append(view)
        listings = [_by_time(views, max_skew_ns) or _by_name(views) for views in map(_distinct, conventions.values())]
        whole = [listing for listing in listings if listing.pairs]
        unpaired = [path for listing in listings for path in listing.unpaired]
        if len(whole) > 1:
            raise DiffssrError(
                f"{folder} pairs up in more than one way, as {some([one.pairs[0].files[0] for one in whole])} show. "
                "Give the subfolder that you mean, or one for each eye, or move the others away."
            )
        if whole:
            # A loose mark with no pair of its kind, as in depth_left/, is not a view's.
            return Listing(whole[0].pairs, unpaired if reading is READINGS[0] else whole[0].unpaired, whole[0].step)
        lone = lone or unpaired
    if not entries and (others := unread(folder)):
        raise DiffssrError(f"{others} Convert a picture, and give a video by its own name.")
    joined = " If each file holds both views, add --joined." if entries and not lone else ""
    cause = f" (no other view for {some(lone)})" if lone else ""
    raise DiffssrError(f"{folder} holds no stereo pairs{cause}. Mark the eyes with {CONVENTIONS}.{joined}")


def find_joined(folders: list[Path]) -> Listing:
    """The images of one folder, each of which holds both views."""
    folder = folders[0]
    pairs = [PairFiles(path.relative_to(folder).with_suffix("").as_posix(), (path,)) for path in image_files(folder)]
    if others := unread(folder):
        log.warning("%s", others)
    if len(folders) > 1 or not pairs or len({pair.name for pair in pairs}) < len(pairs):
        raise DiffssrError("--joined takes one folder of images whose names differ by more than their suffix.")
    return Listing(pairs, [])


def _distinct(views: list[View]) -> list[View]:
    seen: dict[tuple[str, int], Path] = {}
    for path, _, eye, name in views:
        if (first := seen.setdefault((name, eye), path)) != path:
            raise DiffssrError(f"{first} and {path} are the same view of one pair. Remove or rename one.")
    return views


def _by_name(views: list[View]) -> Listing:
    names: dict[str, dict[int, Path]] = defaultdict(dict)
    for view in views:
        names[view.name][view.eye] = view.path
    pairs = [PairFiles(name, (eyes[0], eyes[1])) for name, eyes in names.items() if len(eyes) == 2]
    return Listing(pairs, [view.path for view in views if len(names[view.name]) < 2])


def _by_time(views: list[View], max_skew_ns: int | None) -> Listing | None:
    """Within each sequence, which is a folder. None unless every name ends in a time."""
    numbers = [TIME.search(view.name) for view in views]
    if not all(numbers):
        return None
    sequences: dict[str, tuple[list[tuple[View, Decimal]], ...]] = defaultdict(lambda: ([], []))
    for view, number in zip(views, filter(None, numbers), strict=True):
        sequences[number.string[: number.start()]][view.eye].append((view, Decimal(number[1].replace("_", "."))))
    lefts = (sorted(value for _, value in left) for left, _ in sequences.values())
    steps = [later - earlier for left in lefts for earlier, later in pairwise(left)]
    usual = median_low(steps) if steps else None
    if numbers[0] is None or (unit := _unit(numbers[0][1].replace("_", "."), usual)) is None:
        return None
    step, pairs = None if usual is None else int(usual * unit), []
    skew = min(round(HALF_FRAME * (step or USUAL_STEP)), LONGEST_SKEW) if max_skew_ns is None else max_skew_ns
    for eyes in sequences.values():
        stamped = (iter(sorted(((view, int(value * unit)) for view, value in eye), key=lambda x: x[1])) for eye in eyes)
        for (left, left_ns), (right, right_ns) in Pairer[View](skew).merge(*stamped):
            pairs.append(PairFiles(left.name, (left.path, right.path), (left_ns, right_ns)))
    paired = {path for pair in pairs for path in pair.files}
    return Listing(pairs, [view.path for view in views if view.path not in paired], step)


def _unit(number: str, step: Decimal | None) -> int | None:
    """The nanoseconds in one unit of a name: that which makes it a Unix time, or else 1, for a clock from boot."""
    units = [unit for unit in (10**9, 10**6, 10**3, 1) if int(Decimal(number) * unit) in UNIX_TIMES]
    units += [1] if number.isdigit() and len(number) >= 16 else []
    # A counter or a date steps by too little to be a time.
    units = [unit for unit in units if step is None or step * unit >= SHORTEST_STEP]
    return min(units, key=lambda unit: (step or 0) * unit > LONGEST_STEP, default=None)


def _natural(path: Path) -> list[list[int | str]]:
    return [[int(bit) if i % 2 else bit for i, bit in enumerate(re.split("([0-9]+)", part))] for part in path.parts]

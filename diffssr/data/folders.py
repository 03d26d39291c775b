"""Finding the stereo pairs in a folder, by the conventions of the public data sets."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.data.images import SUFFIXES, read_pair

# The left and the right mark: a folder's name, or the end of a file's stem.
FOLDER_MARKS = (("left", "right"), ("image_2", "image_3"), ("image_02", "image_03"), ("cam0", "cam1"))
STEM_MARKS = (("l", "r"), ("left", "right"), ("im0", "im1"), ("hr0", "hr1"), ("lr0", "lr1"))
CONVENTIONS = "left/ and right/, _L and _R, left01 and right01, image_2/ and image_3/, cam0/ and cam1/, or im0 and im1"


class View(NamedTuple):
    path: Path
    convention: str
    eye: int
    name: str  # of its pair


@dataclass(frozen=True)
class PairFiles:
    name: str  # relative, without the marks or a suffix; unique in its folder
    left: Path
    right: Path

    def read(self) -> StereoPair:
        return read_pair(self.left, self.right)


@dataclass(frozen=True)
class Listing:
    pairs: list[PairFiles]
    unpaired: list[Path]

    def complete(self) -> list[PairFiles]:
        """The pairs, provided that no file lacks its partner."""
        if self.unpaired:
            raise DiffssrError(f"No other view for {some(self.unpaired)}. Add it, or move the file away.")
        return self.pairs


def some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:10])) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")


def image_files(folder: Path) -> list[Path]:
    """The visible images below a folder, with numbers in their names in numeric order."""
    if not folder.is_dir():
        raise DiffssrError(f"{folder} is not a folder. Check the path.")
    found = []
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
                found += image_files(path)
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def marked_views(folder: Path, right: Path | None = None) -> list[View]:
    """A folder's images that say which eye they are, or all of two folders' images. The rest are strays."""
    if right is None:
        return [View(path, *mark) for path in image_files(folder) if (mark := _mark(path.relative_to(folder)))]
    roots = enumerate((folder, right))
    return [
        View(path, "", eye, _unmarked(path.relative_to(root), eye)) for eye, root in roots for path in image_files(root)
    ]


def find_pairs(folder: Path, right: Path | None = None) -> Listing:
    views: dict[tuple[str, str], dict[int, Path]] = defaultdict(dict)
    for path, convention, eye, name in marked_views(folder, right):
        if (first := views[convention, name].setdefault(eye, path)) != path:
            raise DiffssrError(f"{first} and {path} are the same view of one pair. Remove or rename one.")
    whole = {key: eyes for key, eyes in views.items() if len(eyes) == 2}
    examples = {convention: eyes[0] for (convention, _), eyes in whole.items()}
    if len(examples) > 1:
        raise DiffssrError(
            f"{folder} pairs up in more than one way, as {some(list(examples.values()))} show. "
            "Give the subfolder that you mean."
        )
    unpaired = [path for key, eyes in views.items() if key not in whole for path in eyes.values()]
    if not whole:
        lone = f" (no other view for {some(unpaired)})" if unpaired else ""
        raise DiffssrError(f"{folder} holds no stereo pairs{lone}. Use {CONVENTIONS}.")
    return Listing([PairFiles(name, eyes[0], eyes[1]) for (_, name), eyes in whole.items()], unpaired)


def _natural(path: Path) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _mark(relative: Path) -> tuple[str, int, str] | None:
    """A file's convention, its eye and its pair's name."""
    for i, part in reversed(list(enumerate(relative.parts[:-1]))):
        for marks in FOLDER_MARKS:
            if part.lower() in marks:
                eye = marks.index(part.lower())
                return f"{marks[0]}/", eye, _unmarked(Path(*relative.parts[:i], *relative.parts[i + 1 :]), eye)
    return _stem_mark(relative)


def _stem_mark(relative: Path) -> tuple[str, int, str] | None:
    for marks in STEM_MARKS:
        for eye, mark in enumerate(marks):
            if match := re.fullmatch(rf"(?:(.*)[-_. ])?{mark}", relative.stem, re.IGNORECASE | re.DOTALL):
                name = "/".join(filter(None, (*relative.parts[:-1], match[1])))
                return marks[0], eye, name or "pair"
    if match := re.fullmatch(r"(?:left|(right))[-_. ]?([0-9].*)", relative.stem, re.IGNORECASE | re.DOTALL):
        return "left01", int(bool(match[1])), "/".join((*relative.parts[:-1], match[2]))
    return None


def _unmarked(relative: Path, eye: int) -> str:
    """The pair's name for a file whose eye is known: left/0_L.png pairs with right/0_R.png."""
    mark = _stem_mark(relative)
    return mark[2] if mark and mark[1] == eye else relative.with_suffix("").as_posix()

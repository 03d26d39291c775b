"""Which eye a file is, by the marks that data sets and recorders put in its path."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

# The left and the right mark: a folder's name, or the end of a file's stem.
FOLDER_MARKS = (("left", "right"), ("image_2", "image_3"), ("image_02", "image_03"), ("cam0", "cam1"))
STEM_MARKS = (("l", "r"), ("left", "right"), ("im0", "im1"), ("hr0", "hr1"), ("lr0", "lr1"))
# Marks that may stand anywhere in a path, and more than once. Each pattern's first group is the left eye's.
LOOSE_MARKS = tuple(
    re.compile(pattern)
    for pattern in (
        r"((?i:left)|(?<![A-Za-z])[lL](?=cam|[^A-Za-z]|$)|(?<=[a-z])L(?![a-z]))"
        r"|(?i:right)|(?<![A-Za-z])[rR](?=cam|[^A-Za-z]|$)|(?<=[a-z])R(?![a-z])",
        r"(?i)(?<![^/])colou?red_(?:(0)|1)(?=/)",
        r"(?i)(?<![^/])image_0?(?:(0)|1)(?=/)",
        r"(?i)cam(?:era)?[-_]?0?(?:(0)|1)(?![0-9])",
        r"(?i)infra(?:red)?[-_]?(?:(1)|2)(?![0-9])",
        r"(?i)(?<![^/])(?:(view1|im2)|view5|im6)$",
    )
)
CONVENTIONS = "left and right, or L and R, in the names of the files or their folders; or cam0/ and cam1/"
SEPARATORS = "-_. "


class View(NamedTuple):
    path: Path
    convention: str
    eye: int
    name: str  # of its pair


class FoundFile(NamedTuple):
    path: Path
    relative: Path
    eye: int | None  # known where each eye's folder was given


def _usual(entries: list[FoundFile]) -> list[View]:
    return [
        View(path, *mark)
        for path, relative, eye in entries
        if (mark := _mark(relative) if eye is None else ("", eye, _unmarked(relative, eye)))
    ]


def _loose(marks: re.Pattern[str], entries: list[FoundFile]) -> list[View]:
    """Two files are a pair if their paths differ in marks alone."""
    groups: dict[str, list[tuple[list[int], Path]]] = defaultdict(list)
    for path, relative, eye in entries:
        text = relative.with_suffix("").as_posix()
        eyes = [int(mark[1] is None) for mark in marks.finditer(text)] if eye is None else [eye]
        if eyes:
            groups[marks.sub("\0", text)].append((eyes, path))
    views = []
    for text, members in groups.items():
        folders = "/".join(part for part in text.split("/")[:-1] if "\0" in part)
        convention = re.sub("[0-9]+", "", folders) if entries[0].eye is None else ""
        parts = (re.sub(f"\0[{SEPARATORS}]?", "", part).strip(SEPARATORS) for part in text.split("/"))
        name = "/".join(filter(None, parts)) or "pair"
        for eyes, path in members:
            # A mark that both files share, as in cam_right/turn_left_0.png, is not the eye's.
            telling = [eye for place, eye in enumerate(eyes) if any(other[place] != eye for other, _ in members)]
            views.append(View(path, convention, (telling or eyes)[-1], name))
    return views


# The ways to read a folder. The first that finds a pair holds, so a data set's own pair wins over its extras.
READINGS: tuple[Callable[[list[FoundFile]], list[View]], ...] = (_usual, *(partial(_loose, m) for m in LOOSE_MARKS))


def is_marked(folder_name: str) -> bool:
    return _mark(Path(folder_name, "x")) is not None or any(marks.search(f"{folder_name}/") for marks in LOOSE_MARKS)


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

"""The training pairs, decoded once to plain files. Crops are read from disk, so memory does not grow with the set."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write
from diffssr.core.pair import Size, StereoPair
from diffssr.core.progress import progress
from diffssr.data.disparity import disparity
from diffssr.data.footage import Footage
from diffssr.data.resize import resize, resize_pair
from diffssr.rig.plan import Warp
from diffssr.train.raw import RawViews

CELL = 16  # of the texture map, in pixels
PIXEL = np.dtype([("rgb", np.uint8, 3), ("disparity", np.float16)])
HELD_OUT_EVERY, MAX_HELD_OUT = 20, 8


@dataclass(frozen=True)
class Scene:
    """One rectified pair at one scale."""

    name: str
    stem: Path
    size: Size
    texture: float
    raw: RawViews | None

    def pixels(self) -> NDArray[np.void]:
        """[2, H, W] of PIXEL, mapped and not read."""
        return np.asarray(np.memmap(self.stem.with_suffix(".pixels"), PIXEL, "r", shape=(2, *self.size[::-1])))

    def textured_point(self, rng: np.random.Generator) -> tuple[int, int]:
        """A random (x, y), likelier where a shrink loses more."""
        running = np.fromfile(self.stem.with_suffix(".texture"))
        y, x = divmod(int(np.searchsorted(running, rng.random() * running[-1])), -(-self.size.width // CELL))
        return x * CELL + int(rng.integers(CELL)), y * CELL + int(rng.integers(CELL))


@dataclass(frozen=True)
class Store:
    training: list[Scene]
    held_out: list[Scene]
    digest: str  # of the pixels, so that a resumed run knows its data


def prepare(folder: Path, footage: Footage, scales: tuple[float, ...], smallest: Size, *, raw: bool) -> Store:
    """Fill `folder` from `footage`, unless it already holds all of it. `raw` keeps a rig's raw views as well."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in footage.paths()]
    # A rig need not come from a file, and a bag has several topics: the first pair vouches for how all are read.
    first = [hashlib.sha256(pair.stacked().tobytes()).hexdigest() for _, pair in islice(footage, 1)]
    key, index = repr((stamps, first, [*map(float, scales)], smallest, raw)), folder / "index.json"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # the processes of one machine share the store
        if (stored := _intact(index, key)) is None:
            shutil.rmtree(folder, ignore_errors=True)
            with atomic_write(index) as draft:
                stored = {"key": key, **_fill(folder, footage, scales, smallest, raw), "bytes": _sizes(folder)}
                draft.write_text(json.dumps(stored))
    scenes = []
    for i, (name, size, texture, recorded) in enumerate(stored["scenes"]):
        warp = _warp(footage, Size(*recorded), Size(*size)) if raw else None
        views = RawViews(folder / f"{i}.raw", warp.seen, warp.geometry) if warp else None
        scenes.append(Scene(name, folder / str(i), Size(*size), texture, views))
    # Every twentieth pair is held out, from the second on, so that a lone pair still trains.
    names = list(dict.fromkeys(scene.name for scene in scenes))[1::HELD_OUT_EVERY][:MAX_HELD_OUT]
    held_out = [next(scene for scene in scenes if scene.name == name) for name in names]
    return Store([scene for scene in scenes if scene.name not in names], held_out, stored["digest"])


def _intact(index: Path, key: str) -> Any:
    """The index, if it is of this data and none of its files is cut or gone."""
    try:
        stored = json.loads(index.read_bytes())
    except (OSError, ValueError):
        return None
    return stored if stored["key"] == key and stored["bytes"] == _sizes(index.parent) else None


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.glob("[0-9]*")}


def _warp(footage: Footage, recorded: Size, size: Size) -> Warp | None:
    """Of a scene whose rectified views were scaled to `size`."""
    return footage.rig.framed(resize=size).plan(recorded).warp


def _fill(folder: Path, footage: Footage, scales: tuple[float, ...], smallest: Size, raw: bool) -> dict[str, object]:
    scenes: list[tuple[str, Size, float, Size]] = []
    digest = hashlib.sha256()
    for name, recorded in progress(footage.recorded(), "preparing", "pair", footage.count):
        pair = footage.rig.rectify(recorded, interpolation=cv2.INTER_LANCZOS4 if raw else cv2.INTER_LINEAR)
        if pair.size.width < smallest.width or pair.size.height < smallest.height:
            raise DiffssrError(
                f"{name} is {pair.size}, and a training patch takes {smallest}. Remove it, or give a smaller --patch."
            )
        digest.update(pair.stacked().tobytes())
        for scale in scales:
            size = Size(round(pair.size.width * scale), round(pair.size.height * scale))
            if size.width >= smallest.width and size.height >= smallest.height:
                stem = folder / str(len(scenes))
                scenes.append((name, size, _write(stem, _resized(pair, size)), recorded.size))
                if raw and (warp := _warp(footage, recorded.size, size)):
                    _resized(recorded, warp.seen).stacked().tofile(stem.with_suffix(".raw"))
    return {"scenes": scenes, "digest": digest.hexdigest()}


def _resized(pair: StereoPair, size: Size) -> StereoPair:
    return pair if size == pair.size else resize_pair(pair, size)


def _write(stem: Path, pair: StereoPair) -> float:
    w, h = pair.size
    pixels = np.empty((2, h, w), PIXEL)
    pixels["rgb"] = pair.stacked()
    mirrored = StereoPair(pair.right[:, ::-1], pair.left[:, ::-1])
    pixels["disparity"] = disparity(pair, w / 4), disparity(mirrored, w / 4)[:, ::-1]
    pixels.tofile(stem.with_suffix(".pixels"))

    lost = cv2.absdiff(pair.left, resize(resize(pair.left, Size(w // 2, h // 2)), pair.size)).mean(-1)
    texture = cv2.resize(lost, (-(-w // CELL), -(-h // CELL)), interpolation=cv2.INTER_AREA) + 0.01
    texture.cumsum().tofile(stem.with_suffix(".texture"))
    return float(texture.sum())

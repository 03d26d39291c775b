"""The training pairs, decoded once to raw files. Crops are read from disk, so memory does not grow with the set."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write
from diffssr.core.pair import Size, StereoPair
from diffssr.data.disparity import disparity
from diffssr.data.resize import resize, resize_pair

CELL = 16  # of the texture map, in pixels
PIXEL = np.dtype([("rgb", np.uint8, 3), ("disparity", np.float16)])
HELD_OUT_EVERY, MAX_HELD_OUT, HELD_OUT_SIZE = 20, 8, Size(640, 448)


@dataclass(frozen=True)
class Scene:
    """One pair at one scale."""

    name: str
    stem: Path
    size: Size
    texture: float

    def pixels(self) -> NDArray[np.void]:
        """[2, H, W] of PIXEL, mapped and not read."""
        return np.asarray(np.memmap(self.stem.with_suffix(".raw"), PIXEL, "r", shape=(2, *self.size[::-1])))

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

    def held_out_pairs(self) -> Iterator[tuple[str, StereoPair]]:
        for source in self.held_out:
            w, h = (min(have // 4 * 4, most) for have, most in zip(source.size, HELD_OUT_SIZE, strict=True))
            pair = StereoPair(*source.pixels()["rgb"])
            yield source.name, pair.crop((source.size.width - w) // 2, (source.size.height - h) // 2, w, h)


def prepare(
    folder: Path, key: str, pairs: Iterable[tuple[str, StereoPair]], scales: tuple[float, ...], smallest: Size
) -> Store:
    """Fill `folder` from `pairs`, unless it was already filled under this `key`."""
    index = folder / "index.json"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # the processes of one machine share the store
        if not index.exists() or json.loads(index.read_text())["key"] != key:
            shutil.rmtree(folder, ignore_errors=True)
            with atomic_write(index) as draft:
                draft.write_text(json.dumps({"key": key, **_fill(folder, pairs, scales, smallest)}))
        stored = json.loads(index.read_text())
    sources = [
        Scene(name, folder / str(i), Size(*size), texture) for i, (name, size, texture) in enumerate(stored["sources"])
    ]
    # Every twentieth pair is held out, from the second on, so that a lone pair still trains.
    names = list(dict.fromkeys(source.name for source in sources))[1::HELD_OUT_EVERY][:MAX_HELD_OUT]
    held_out = [next(source for source in sources if source.name == name) for name in names]
    return Store([source for source in sources if source.name not in names], held_out, stored["digest"])


def _fill(
    folder: Path, pairs: Iterable[tuple[str, StereoPair]], scales: tuple[float, ...], smallest: Size
) -> dict[str, object]:
    sources: list[tuple[str, Size, float]] = []
    digest = hashlib.sha256()
    for name, pair in pairs:
        if pair.size.width < smallest.width or pair.size.height < smallest.height:
            raise DiffssrError(
                f"{name} is {pair.size}, and a training patch takes {smallest}. Remove it, or give a smaller --patch."
            )
        digest.update(pair.stacked().tobytes())
        for scale in scales:
            size = Size(round(pair.size.width * scale), round(pair.size.height * scale))
            if size.width >= smallest.width and size.height >= smallest.height:
                scaled = pair if scale == 1 else resize_pair(pair, size)
                sources.append((name, size, _write(folder / str(len(sources)), scaled)))
    return {"sources": sources, "digest": digest.hexdigest()}


def _write(stem: Path, pair: StereoPair) -> float:
    w, h = pair.size
    pixels = np.empty((2, h, w), PIXEL)
    pixels["rgb"] = pair.stacked()
    mirrored = StereoPair(pair.right[:, ::-1], pair.left[:, ::-1])
    pixels["disparity"] = disparity(pair, w / 4), disparity(mirrored, w / 4)[:, ::-1]
    pixels.tofile(stem.with_suffix(".raw"))

    lost = cv2.absdiff(pair.left, resize(resize(pair.left, Size(w // 2, h // 2)), pair.size)).mean(-1)
    texture = cv2.resize(lost, (-(-w // CELL), -(-h // CELL)), interpolation=cv2.INTER_AREA) + 0.01
    texture.cumsum().tofile(stem.with_suffix(".texture"))
    return float(texture.sum())

"""An input and crops of the right output, with which a device proves an engine without PyTorch."""

from __future__ import annotations

import base64
import io
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, Size, StereoPair, fill
from diffssr.formats.graph import GraphSpec
from diffssr.formats.inputs import RESTORE_GRID

CROP, GRID = 48, 3
EFFECT = "without "
DAMAGE = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def output_crops(output: StereoPair) -> Pixels:
    """[9, 2, h, w, 3]: from the corners, the edges and the centre of both views."""
    xs, ys = (np.linspace(0, max(side - CROP, 0), GRID).astype(int) for side in output.size)
    return np.stack([output.crop(x, y, CROP, CROP).stacked() for y in ys for x in xs])


@dataclass(frozen=True)
class Reference:
    tile: StereoPair  # repeated to the graph's size, which keeps the file small
    outputs: dict[str, Pixels]  # crops, by who computed them: "pytorch" or "onnxruntime", and "int8" for its graph
    effects: dict[str, NDArray[np.int16]] = field(default_factory=dict)  # how the crops change as an attention fails

    def input(self, size: Size) -> StereoPair:
        return fill(self.tile, size)

    def probe(self, spec: GraphSpec) -> StereoPair:
        """What the outputs are of. With grids it is bent as the probe's rig would see it, so that rows still match."""
        pair = self.input(spec.size).greyed() if spec.grey else self.input(spec.size)
        if not spec.grids:
            return pair
        sides = np.array(spec.size)
        nearest = ((spec.probe_inputs()[RESTORE_GRID] + 1) / 2 * sides).astype(int).clip(0, sides - 1)
        return StereoPair(*(view[at[..., 1], at[..., 0]] for view, at in zip(pair.stacked(), nearest, strict=True)))

    def expected(self, spec: GraphSpec) -> Pixels:
        if spec.precision == "int8":
            return self.outputs["int8"]
        return self.outputs["pytorch" if "pytorch" in self.outputs else "onnxruntime"]

    def save(self, file: Path | BinaryIO) -> None:
        effects = {EFFECT + name: change for name, change in self.effects.items()}
        np.savez_compressed(file, tile=self.tile.stacked(), **self.outputs, **effects)  # type: ignore[arg-type]

    def to_text(self) -> str:
        """The same file in base64, for an engine's manifest."""
        self.save(file := io.BytesIO())
        return base64.b64encode(file.getvalue()).decode()

    @classmethod
    def load(cls, path: Path) -> Reference:
        try:
            return cls._read(path)
        except DAMAGE as error:
            raise DiffssrError(f"{path} is damaged ({error}). Copy the bundle again.") from error

    @classmethod
    def from_text(cls, text: str, engine: Path) -> Reference:
        try:
            return cls._read(io.BytesIO(base64.b64decode(text)))
        except DAMAGE as error:
            raise DiffssrError(f"The manifest of {engine} is damaged ({error}). Copy or build it again.") from error

    @classmethod
    def _read(cls, file: Path | BinaryIO) -> Reference:
        with np.load(file, allow_pickle=False) as arrays:
            stored = dict(arrays)
        effects = {name.removeprefix(EFFECT): stored.pop(name) for name in list(stored) if name.startswith(EFFECT)}
        return cls(StereoPair(*stored.pop("tile")), stored, effects)

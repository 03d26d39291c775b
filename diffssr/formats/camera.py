"""The camera that a bundle was made for, as its manifest holds it. Matrices are stored row by row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

Number = Annotated[float, Meta(ge=-1e12, le=1e12)]  # which also refuses NaN
Side = Annotated[int, Meta(ge=1, le=2**15)]
Offset = Annotated[int, Meta(ge=0)]
ThreeByThree = Annotated[list[Number], Meta(min_length=9, max_length=9)]
ThreeByFour = Annotated[list[Number], Meta(min_length=12, max_length=12)]


@dataclass(frozen=True)
class EyeRecord:
    matrix: ThreeByThree
    distortion: list[Number]
    fisheye: bool
    rotation: ThreeByThree
    projection: ThreeByFour
    turned: ThreeByThree | None


@dataclass(frozen=True)
class RigRecord:
    """The rectification as it was worked out, so that another version of OpenCV gives the same views."""

    left: EyeRecord
    right: EyeRecord
    size: tuple[Side, Side]  # of the rectified views
    metric: bool
    warps: bool
    remark: tuple[int, str] | None  # what was assumed about the baseline's unit, with its level for the log


@dataclass(frozen=True)
class CameraRecord:
    size: tuple[Side, Side]  # of the raw views
    rig: RigRecord | None = None
    roi: tuple[Offset, Offset, Side, Side] | None = None
    resize: tuple[Side, Side] | None = None
    grey: bool = False  # the footage that it was checked on had one channel

"""`Rig`: two cameras, and the part of their views that is wanted. It never changes, so threads can share one."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Size, StereoPair
from diffssr.rig import containers
from diffssr.rig.camera_info import message_fields
from diffssr.rig.containers import Document
from diffssr.rig.framing import Roi, RoiLike, SizeLike, resized_to
from diffssr.rig.geometry import Eye, Geometry, RigError
from diffssr.rig.plan import Plan
from diffssr.rig.reading import assemble, is_kitti

if TYPE_CHECKING:
    from diffssr.rig.rectifier import RigFiles

log = logging.getLogger(__name__)

MAX_BYTES = 10**8  # some files hold their remap tables
BASELINES_MM = (0.1, 1e6)


@dataclass(frozen=True, eq=False)
class Cameras:
    """What a rig's files say. The geometry depends on the views' size, since a file may hold several modes."""

    source: list[list[Document]] | Callable[[Size], Geometry]  # each file's documents, or what stands for them
    choice: tuple[str, ...] = ()  # the names of the left and the right camera
    rectified: bool = False  # whether the views already are
    is_default: bool = False  # they came with the model, so a recording's own cameras come first
    _known: dict[Size, Geometry] = field(default_factory=dict, init=False)  # so that no warning is repeated
    _suited: dict[bool, Cameras] = field(default_factory=dict, init=False)  # likewise, by whether the views are grey

    def suiting(self, pair: StereoPair) -> Cameras:
        """KITTI's files hold a grey and a colour stereo camera. Unless the user has chosen one, the pair does."""
        if not self._is_undecided:
            return self
        if (grey := pair.is_grey()) not in self._suited:
            kind, choice = ("grey", ("0", "1")) if grey else ("colour", ("2", "3"))
            log.info("The views are %s, so KITTI's %s cameras, %s and %s, are used.", kind, kind, *choice)
            self._suited[grey] = replace(self, choice=choice)
        return self._suited[grey]

    @cached_property
    def _is_undecided(self) -> bool:
        return not self.choice and not callable(self.source) and is_kitti(self.source)

    def at(self, raw: Size) -> Geometry:
        if raw in self._known:
            return self._known[raw]
        if callable(self.source):
            self._known[raw] = _passing(self.source(raw), raw) if self.rectified else self.source(raw)
        else:
            self._known[raw] = assemble(self.source, raw, self.choice, rectified=self.rectified)
        return self._known[raw]


@dataclass(frozen=True)
class Rig:
    """Views are rectified, then cropped to `roi`, then resized. `Rig()` has no cameras, and leaves them as they are."""

    cameras: Cameras | None = None
    files: tuple[Path, ...] = ()
    baseline_mm: float | None = None  # in place of the cameras' own
    roi: Roi | None = None
    resize: Size | None = None
    # The newest plan, whose remap tables are costly to make, with its cameras. No result of a Rig depends on it.
    cache: list[tuple[Cameras | None, Plan]] = field(default_factory=list, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        shortest, longest = BASELINES_MM
        if self.baseline_mm is not None and not (shortest <= self.baseline_mm <= longest and self.has_cameras):
            raise DiffssrError("--baseline is a length in millimetres, from 0.1 to 1000000, and goes with --rig.")

    @classmethod
    def of(cls, given: RigFiles | Geometry, *, baseline_mm: float | None = None) -> Rig:
        """From whatever a `rig=` argument holds: None, rig files, a Rectifier or a Rig."""
        source: Any = getattr(given, "rig", given)  # a Rectifier holds one
        if isinstance(source, Rig):
            rig = source
        elif isinstance(source, Geometry):
            rig = cls(Cameras(partial(_at_any_size, source)))
        elif isinstance(source, (str, os.PathLike)):
            rig = cls._of_files([source])
        else:
            rig = cls._of_files(source) if source else cls()
        return rig if baseline_mm is None else replace(rig, baseline_mm=baseline_mm)

    @classmethod
    def of_entries(cls, entries: dict[str, Any], *, rectified: bool = False) -> Rig:
        """From what a rig file would hold. `rectified` says that the views already are."""
        return cls(Cameras([[containers.flattened(entries)]], rectified=rectified))

    @classmethod
    def of_camera_info(cls, left: Any, right: Any, *, rectified: bool = False) -> Rig:
        return cls.of_entries({"left": message_fields(left), "right": message_fields(right)}, rectified=rectified)

    @classmethod
    def _of_files(cls, names: Sequence[PathLike]) -> Rig:
        files: list[Path] = []
        choice: tuple[str, ...] = ()
        for name in [os.fspath(name) for name in names]:
            match = None if os.path.exists(name) else re.fullmatch(r"(.+):(\w+),(\w+)", name)
            if match:
                choice = match.groups()[1:]
            files.append(existing_file(match[1] if match else name, "a rig file", MAX_BYTES))
        contents = [_load(file) for file in files]
        if len(files) == 1:
            lenses = _lens_files(files[0], contents[0])
            files, contents = files + lenses, contents + [_load(file) for file in lenses]
        return cls(Cameras(contents, choice), tuple(files))

    @property
    def has_cameras(self) -> bool:
        return self.cameras is not None

    def framed(self, roi: RoiLike | None = None, resize: SizeLike | None = None) -> Rig:
        """The same cameras with another region or size. None keeps the present one."""
        rig = self if roi is None else replace(self, roi=Roi.of(roi))
        return rig if resize is None else replace(rig, resize=resized_to(resize))

    def with_cameras(self, cameras: Cameras) -> Rig:
        """Another reading of the same files. It shares the cache, so a Rectifier of this rig answers for it too."""
        rig = replace(self, cameras=cameras)
        object.__setattr__(rig, "cache", self.cache)
        return rig

    def completed(self, other: Rig) -> Rig:
        """Its own cameras, region and size, and those of `other` wherever it has none."""
        return (self if self.has_cameras else other).framed(self.roi or other.roi, self.resize or other.resize)

    def unframed(self) -> Rig:
        return replace(self, roi=None, resize=None) if self.roi or self.resize else self

    def plan(self, size: SizeLike) -> Plan:
        """What happens to raw views of `size`. An error says why the cameras or the region do not fit them."""
        return self._plan(size if isinstance(size, Size) else Size.of(size), self.cameras)

    def plan_for(self, pair: StereoPair) -> Plan:
        """As `plan`, with the cameras that suit this pair."""
        return self._plan(pair.size, self.cameras and self.cameras.suiting(pair))

    def _plan(self, raw: Size, cameras: Cameras | None) -> Plan:
        used, plan = self.cache[0] if self.cache else (None, None)
        if plan is None or plan.raw != raw or used is not cameras:
            plan = Plan(raw, self._geometry(cameras, raw) if cameras else None, self.roi, self.resize)
            self.cache[:] = [(cameras, plan)]
        return plan

    def rectify(self, pair: StereoPair, *, interpolation: int = cv2.INTER_LINEAR) -> StereoPair:
        return self.plan_for(pair).apply(pair, interpolation)

    def _geometry(self, cameras: Cameras, raw: Size) -> Geometry:
        with _blaming(self.files):
            geometry = cameras.at(raw)
            if self.baseline_mm:
                return geometry.with_baseline(self.baseline_mm / 1000)
            if 1000 * geometry.baseline < BASELINES_MM[0]:
                raise RigError("there is no baseline between its cameras: calibrate them as a stereo pair")
        return geometry


@contextmanager
def _blaming(files: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except RigError as error:
        blamed = files if error.file is None else files[error.file : error.file + 1]
        name = " and ".join(map(str, blamed)) or "that was given"
        raise DiffssrError(f"Cannot use the rig {name}: {error}. `diffssr rig` makes a new one.") from error


def _passing(geometry: Geometry, size: Size) -> Geometry:
    """For views that this geometry has already rectified."""
    if size != geometry.size:
        raise RigError(f"its rectified views are {geometry.size}")
    left, right = (Eye.already_rectified(eye.projection, eye.rotation) for eye in geometry.cameras)
    return replace(geometry, left=left, right=right, warps=False)


def _at_any_size(geometry: Geometry, _: Size) -> Geometry:
    return geometry


def _load(file: Path) -> list[Document]:
    with _blaming([file]):
        return containers.load(file)


def _lens_files(file: Path, documents: list[Document]) -> list[Path]:
    """VINS's settings hold the poses, and name a file beside them for each lens."""
    names = [" ".join(document.get((key,), ())) for document in documents for key in ("cam0_calib", "cam1_calib")]
    return [existing_file(file.parent / name, f"a lens file that {file} names", MAX_BYTES) for name in names if name]

"""Whether upscaling helps on a camera's own frames, at their own size. They have no ground truth."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from diffssr.core.pair import Floats, Pixels, Size, StereoPair
from diffssr.evaluation import measures
from diffssr.evaluation.crops import busiest
from diffssr.rig.plan import Plan

ORIGINAL, BICUBIC = "no upscaling", "bicubic"
CROP = Size(72, 48)  # in the camera's pixels
CELL = Size(4 * CROP.width, 4 * CROP.height)
# The least differences that count: points of consistency, and a share of any other figure.
POINTS, SHARE = 0.5, 0.1
LEGEND = (
    "Consistent disparities are those on which both views agree: more is better. "
    "Judge by bicubic's, since any enlargement can lose a few points. "
    "Row error is that of features tracked between the views, and flicker is measured where the scene is still: "
    "less is better. A dash means that the footage has nothing to measure."
)

Upscaler = Callable[[StereoPair, Plan], StereoPair]  # from a raw pair to the plan's views, at any scale


class Moment(NamedTuple):
    """A raw pair, and the one that follows it in the footage if there is one."""

    name: str
    pair: StereoPair
    following: StereoPair | None
    plan: Plan


@dataclass(frozen=True)
class NativeScores:
    """Lengths are in the camera's pixels. A figure is None where the footage cannot show it."""

    consistent: float  # the percentage of pixels whose disparity both views agree on
    row_error: float | None  # the median, over the features that every method tracked into the right view
    tags: int | None  # AprilTags that were read, in all views
    flicker: float | None  # in levels, where the scene is still


@dataclass(frozen=True)
class Comparison:
    """`verdict` sets the last method beside the one before it. `scenes` holds each scene's `consistent`."""

    methods: dict[str, NativeScores]
    scenes: dict[str, dict[str, float]]
    size: str  # of the part of each view that was measured, before upscaling
    verdict: str
    better: list[str]
    worse: list[str]


class _Trial:
    """What one method gave, scene by scene."""

    def __init__(self, upscale: Upscaler) -> None:
        self._upscale = upscale
        self.consistent: dict[str, float] = {}
        self.row_errors: list[Floats] = []
        self.tags: list[int] = []
        self.flicker: float | None = None
        self.crops: list[Pixels] = []

    def add(self, moment: Moment, corners: Floats, place: tuple[int, int], still: measures.Mask | None) -> None:
        pair = self._upscale(moment.pair, moment.plan)
        zoom = pair.size.width // moment.plan.size.width
        self.consistent[moment.name] = 100 * measures.consistency(pair, zoom)
        self.row_errors.append(measures.row_errors(pair, zoom, corners))
        self.crops.append(pair.crop(*(zoom * length for length in (*place, *CROP))).left.copy())
        if measures.READS_TAGS:
            self.tags.append(sum(map(len, measures.tags(pair))))
        if still is not None and moment.following:
            self.flicker = measures.flicker([pair, self._upscale(moment.following, moment.plan)], zoom, still)


def compare(moments: Iterable[Moment], upscalers: dict[str, Upscaler]) -> tuple[Comparison, dict[str, list[Pixels]]]:
    """Measure each upscaler, after no upscaling, on one or more moments. Also gives each method's crop of each."""
    trials = {name: _Trial(upscale) for name, upscale in ({ORIGINAL: _original} | upscalers).items()}
    sizes: dict[str, Size] = {}
    for moment in moments:
        original = _original(moment.pair, moment.plan)
        still = None
        if moment.following and trials[ORIGINAL].flicker is None:  # one still scene is enough
            still = measures.still_part(original, _original(moment.following, moment.plan))
        corners, place = measures.features(original), busiest(original.left, CROP)
        for trial in trials.values():
            trial.add(moment, corners, place, still)
        sizes[moment.name] = original.size
    methods = _scores(trials)
    scenes = {scene: {name: trial.consistent[scene] for name, trial in trials.items()} for scene in sizes}
    size = ", ".join(dict.fromkeys(map(str, sizes.values())))
    *_, baseline, subject = methods
    better, worse = _differences(methods[subject], methods[baseline])
    comparison = Comparison(methods, scenes, size, _verdict(subject, baseline, better, worse), better, worse)
    return comparison, {name: trial.crops for name, trial in trials.items()}


def rows(comparison: Comparison) -> list[list[str]]:
    """The comparison as a table, with its head."""

    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    table = [["method", "consistent disparities", "row error", "tags read", "flicker"]]
    for name, scores in comparison.methods.items():
        figures = [
            cell(scores.consistent, "{:.1f}%"),
            cell(scores.row_error, "{:.3f} px"),
            cell(scores.tags, "{}"),
            cell(scores.flicker, "{:.2f} levels"),
        ]
        table.append([name, *figures])
    return table


def _original(pair: StereoPair, plan: Plan) -> StereoPair:
    return plan.apply(pair, cv2.INTER_LANCZOS4)


def _scores(trials: dict[str, _Trial]) -> dict[str, NativeScores]:
    errors = {name: np.concatenate(trial.row_errors) for name, trial in trials.items()}
    # A method that loses the hard features must not gain by it.
    tracked = np.isfinite(list(errors.values())).all(axis=0)
    has_features = np.count_nonzero(tracked) >= measures.MIN_FEATURES
    has_tags = any(any(trial.tags) for trial in trials.values())
    return {
        name: NativeScores(
            consistent=fmean(trial.consistent.values()),
            row_error=float(np.median(errors[name][tracked])) if has_features else None,
            tags=sum(trial.tags) if has_tags else None,
            flicker=trial.flicker,
        )
        for name, trial in trials.items()
    }


def _differences(ours: NativeScores, theirs: NativeScores) -> tuple[list[str], list[str]]:
    """The figures in which `ours` is better, and those in which it is worse."""
    gains = {"consistent disparities": (ours.consistent - theirs.consistent) / POINTS}
    # The floors keep a tiny figure's large share from counting.
    for name, mine, other, sign, floor in (
        ("row error", ours.row_error, theirs.row_error, -1, 0.02),
        ("tags read", ours.tags, theirs.tags, 1, 1),
        ("flicker", ours.flicker, theirs.flicker, -1, 0.1),
    ):
        if mine is not None and other is not None:
            gains[name] = sign * (mine - other) / max(SHARE * other, floor)
    return [name for name, gain in gains.items() if gain >= 1], [name for name, gain in gains.items() if gain <= -1]


def _verdict(subject: str, baseline: str, better: list[str], worse: list[str]) -> str:
    parts = [
        f"{word} than {baseline} in {' and '.join(names)}"
        for word, names in (("better", better), ("worse", worse))
        if names
    ]
    if not parts:
        return f"At the camera's own size, nothing measurable tells {subject} from {baseline}."
    return f"At the camera's own size, {subject} is {', but '.join(parts)}."

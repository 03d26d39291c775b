"""When each pair of a folder was taken, in nanoseconds."""

from __future__ import annotations

import csv
import logging
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median_low

from diffssr.data.folders import LONGEST_STEP, SHORTEST_STEP, USUAL_STEP, Listing, PairFiles

log = logging.getLogger(__name__)

SECOND = 10**9
INDEX = "timestamps.csv"  # which `stream` writes beside the pictures that it records
Stamps = tuple[int, int]


def folder_stamps(folder: Path, listing: Listing, fps: float | None) -> tuple[list[Stamps], int | None]:
    """Each pair's stamps, and the usual step between them if that makes a frame rate.

    The times come from the files' names or from the folder's index, unless `fps` replaces them.
    """
    pairs = listing.pairs
    if fps is None and pairs[0].stamps:
        return list(_in_order(pairs, listing.step or USUAL_STEP)), _steady(listing.step)
    if fps is None and (stamps := _indexed(folder / INDEX, pairs)):
        steps = [later[0] - earlier[0] for earlier, later in pairwise(stamps)]
        return stamps, _steady(median_low(steps) if steps else None)
    rate = Fraction(fps or 30).limit_denominator(1001)
    times = (round(i * SECOND / rate) for i in range(len(pairs)))
    skews = (pair.stamps[1] - pair.stamps[0] if pair.stamps else 0 for pair in pairs)
    return [(ns, ns + skew) for ns, skew in zip(times, skews, strict=True)], None


def _steady(step: int | None) -> int | None:
    return step if step and SHORTEST_STEP <= step <= LONGEST_STEP else None


def _in_order(pairs: list[PairFiles], step: int) -> Iterator[Stamps]:
    """A sequence that does not follow on from the one before it is moved so that it does."""
    last, shift = None, 0
    for sequence, members in groupby(pairs, lambda pair: pair.sequence):
        stamps = [pair.stamps for pair in members if pair.stamps]
        if last is not None and not 0 < stamps[0][0] + shift - last <= max(LONGEST_STEP, 2 * step):
            shift = last + step - stamps[0][0]
            log.warning("%s is another sequence, so its stamps are moved. Give it alone to keep them.", sequence)
        yield from ((left + shift, right + shift) for left, right in stamps)
        last = stamps[-1][0] + shift


def _indexed(index: Path, pairs: list[PairFiles]) -> list[Stamps]:
    """Empty if there is no index of these pairs. A recorder that was killed may leave its last pairs without a row."""
    if not index.is_file():
        return []
    known: dict[str, Stamps] = {}
    with index.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        for row in csv.DictReader(file):
            try:
                left, right = (int(Decimal(row[f"{eye}_time"]) * SECOND) for eye in ("left", "right"))
                known[f"{int(row['sequence']):06d}"] = left, right
            except (ArithmeticError, KeyError, TypeError, ValueError):  # a row that was cut, or another program's
                continue
    if pairs[0].name not in known:
        return []
    stamps: list[Stamps] = []
    for pair in pairs:
        stamps.append(known.get(pair.name) or (stamps[-1][0] + USUAL_STEP, stamps[-1][1] + USUAL_STEP))
    return stamps

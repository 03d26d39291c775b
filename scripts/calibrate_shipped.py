"""Measures the INT8 ranges that the wheel carries. `make ranges` runs it. Give it training scenes only.

python -m scripts.calibrate_shipped TRAINING_SET [TRAINING_SET ...] [--models NAME ...]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from diffssr.calibration import qdq, ranges
from diffssr.calibration.selection import select
from diffssr.calibration.shipped import INT8_MODELS, ShippedRanges
from diffssr.core.pair import Size, StereoPair
from diffssr.data.degradation import Degradation
from diffssr.data.folders import find_pairs
from diffssr.data.samples import Sample, crops, drawn_pair
from diffssr.formats import shipped
from diffssr.formats.graph import INPUT, GraphSpec
from diffssr.formats.inputs import noise_input
from diffssr.formats.reference import Reference
from diffssr.graphs.pinning import pinned
from diffssr.graphs.structure import Structure

SIZE = Size(128, 48)
HELD_OUT_EVERY = 7  # these scenes choose the layers, and the others set the ranges
CAMERAS = (
    Degradation(),
    Degradation(blur=0.4, noise=1, grey=True),
    Degradation(blur=0.3, noise=2),
    Degradation(blur=0.6, noise=4, jpeg=80),
    Degradation(noise=8, exposure=1.3),
    Degradation(blur=0.3, noise=14, grey=True),
)


def scenes(pairs: list[StereoPair], spec: GraphSpec, count: int) -> Iterator[list[Sample]]:
    """`count` crops of each pair. A camera model gets each camera in turn, and is told its noise."""
    rng = np.random.default_rng(0)
    whole = Size(SIZE.width * spec.scale, SIZE.height * spec.scale)
    for pair, camera in zip(pairs, cycle(CAMERAS if spec.noise_input else CAMERAS[:1])):
        inputs = noise_input(camera.noise) if spec.noise_input else {}
        chosen = crops(pair, whole, count * whole.width * whole.height)
        yield [Sample(*camera.apply(crop, spec.scale, rng), inputs) for crop in chosen]


def extremes(spec: GraphSpec) -> Iterator[Sample]:
    """Black, white and the picture that checks an engine. The scenes may hold nothing as harsh."""
    flat = (StereoPair(*np.full(spec.shape(), level, np.uint8)) for level in (0, 255))
    return (Sample(pair, None, spec.probe_inputs()) for pair in (*flat, Reference(drawn_pair(), {}).probe(spec)))


def calibrate(name: str, pairs: list[StereoPair]) -> None:
    model, spec = pinned(shipped.WEIGHTS / f"{name}.onnx", SIZE)
    structure = Structure(model)
    # The convolution that reads the picture stays in FP16: INT8 would round away faint texture, and save little.
    layers = {key: layer for key, layer in qdq.layers(structure).items() if structure.shapes[layer.input][1] > 3}
    measured = [pair for i, pair in enumerate(pairs) if i % HELD_OUT_EVERY]
    samples = [*(sample for scene in scenes(measured, spec, 1) for sample in scene), *extremes(spec)]
    feeds: Iterator[dict[str, Any]] = ({INPUT: sample.lr.stacked(), **sample.inputs} for sample in samples)
    found = ranges.measure(model, qdq.tensors_of(layers.values()), feeds, "percentile")
    selection = select(model, spec, layers.values(), found, list(scenes(pairs[::HELD_OUT_EVERY], spec, 2)))
    chosen = [layer for layer in layers.values() if layer.name in selection.chosen]
    ShippedRanges(spec.origin.fingerprint, qdq.by_layer(chosen, found)).save(name)
    print(
        f"{name}: {len(chosen)} of {len(layers)} inner convolutions, with {selection.weight_share:.0%} of their "
        f"weights, are in INT8. They lose {selection.loss:.3f} dB on the held-out scenes."
    )
    for layer, loss in selection.sensitivity.items():
        print(f"  {'int8' if layer in selection.chosen else 'fp16'}  {loss:6.3f} dB  {layer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="folders with an hr folder of pairs")
    parser.add_argument("--models", nargs="+", default=INT8_MODELS)
    arguments = parser.parse_args()
    pairs = [files.read() for folder in arguments.sets for files in find_pairs(folder / "hr").complete()]
    for name in arguments.models:
        calibrate(name, pairs)


if __name__ == "__main__":
    main()

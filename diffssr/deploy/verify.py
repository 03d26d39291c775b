"""`verify_artifact`: a graph, an engine or a bundle against PyTorch."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import PathLike
from diffssr.core.pair import to_float
from diffssr.data.capture import Capture
from diffssr.data.footage import Footage
from diffssr.data.samples import Sample, checked_scenes, is_flat, samples
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model
from diffssr.formats.graph import GraphSpec
from diffssr.model.weights import in_pytorch, open_like, original_weights
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.runtime.models import resolve
from diffssr.runtime.resolved import ResolvedModel

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """`passed` means that something ran and nothing failed. It says nothing of a check that did not run."""

    checks: list[Parity]

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)

    @property
    def passed(self) -> bool:
        return not self.failed and any(check.status == "passed" for check in self.checks)


def verify_artifact(
    artifact: PathLike,
    against: Model | None = None,
    *,
    data: PathLike | None = None,
    strip: int | None = None,
    rig: RigFiles = (),
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
) -> Verdict:
    """Compare a graph, an engine or a bundle with PyTorch.

    Args:
        artifact: An .onnx from `export_onnx`, an .engine or a bundle.
        against: The network to compare with. By default the weights that the artifact was made from; where those are
            not at hand, a bundle is compared with its stored outputs, and an engine with the graph beside it.
            Code runs only if it is named here.
        data: A folder of pairs, a video or a bag to take crops from. By default a sample pair.
        strip: SSCAM's strip height in `against`. By default the artifact's.
        rig: The rig of `data`, whose raw frames are then checked as a stream would give them. By default a bag's
            own, or else a bundle's.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
    """
    found = resolve(artifact)
    if (spec := found.spec) is None:
        raise DiffssrError(
            f"{artifact} was not made by `diffssr export`, `build` or `deploy`. Verify what they make of it. "
            "Weights to compare with go in --against."
        )
    if data is None and Rig.of(rig).has_cameras:
        raise DiffssrError("--rig describes the frames of --data, and there are none. Give both, or neither.")
    footage = _own_footage(found, data, Rig.of(rig), capture, topics)
    if unrun := found.not_run():
        return Verdict([unrun])
    if weights := _weights(spec, against, strip):
        own = weights.origin.fingerprint == spec.origin.fingerprint and strip is None
        return Verdict(found.checks(pytorch_cases(weights, spec, footage), own=own))
    if footage or not (checks := found.checks(None, own=True)):
        _refuse_missing_weights(Path(artifact), spec)
    log.info("Without the weights and PyTorch, it was compared with its stored output.")
    return Verdict(checks)


def _own_footage(
    found: ResolvedModel, data: PathLike | None, given: Rig, capture: Capture | None, topics: tuple[str, str] | None
) -> Footage | None:
    """With a bundle's rig, as in a stream. Footage of another size is not that camera's, and is checked without it."""
    rig = found.completed(given).unframed()
    if data is not None and rig.has_cameras and not given.has_cameras:
        with suppress(DiffssrError):  # a fault of the footage itself is raised again below
            footage = Footage(data, rig, capture=capture, topics=topics)
            for pair in checked_scenes(footage).values():
                footage.rig.plan(pair.size)
            return footage
    return footage_of(data, given, capture, topics)


def _refuse_missing_weights(artifact: Path, spec: GraphSpec) -> NoReturn:
    with needs_host("Comparing with PyTorch"):
        import diffssr.model.checkpoint  # noqa: F401
    if spec.origin.convention:
        raise DiffssrError(
            f"{artifact} was made from {spec.origin.model}, which is run only when you name it. "
            "Give it as --against, as FILE.py:NAME or an .onnx."
        )
    if spec.origin.model in shipped.checkpoints():
        raise DiffssrError(
            f"{artifact} was made from the {spec.origin.model} of an earlier release, whose weights have changed. "
            f"Make it again, or give that release's {spec.origin.model}.safetensors as --against."
        )
    raise DiffssrError(f"{spec.origin.model}, from which {artifact} was made, is gone or changed. Give --against.")


def footage_of(
    data: PathLike | None, rig: RigFiles, capture: Capture | None, topics: tuple[str, str] | None
) -> Footage | None:
    if data is None and topics:
        raise DiffssrError("--topics chooses from a bag, and there is none. Give it as --data, or leave it out.")
    return None if data is None else Footage(data, rig, capture=capture, topics=topics)


def pytorch_cases(weights: Checkpoint, spec: GraphSpec, footage: Footage | None) -> list[list[Case]]:
    """For each scene, its crops with PyTorch's answers."""
    pytorch = in_pytorch(weights, spec)
    rig = footage.rig.unframed() if footage else Rig()

    def answered(sample: Sample, scene: str) -> Case:
        pytorch.bind(sample.inputs)
        return Case(sample.lr, sample.hr, sample.inputs, pytorch.infer(to_float(sample.lr.stacked())), scene)

    scenes = checked_scenes(footage).items()
    sampled = {name: list(samples(pair, spec, rig, unshrunk=rig.has_cameras)) for name, pair in scenes}
    # A blank frame with a caption in one corner is not flat, but its crops are.
    detailed = {name: crops for name, crops in sampled.items() if _has_detail(crops)}
    return [[answered(sample, name) for sample in crops] for name, crops in (detailed or sampled).items()]


def _has_detail(crops: list[Sample]) -> bool:
    return any(sample.hr and not is_flat(sample.hr) for sample in crops)


def _weights(spec: GraphSpec, against: Model | None, strip: int | None) -> Checkpoint | None:
    if against is None:
        return original_weights(spec.origin if strip is None else replace(spec.origin, strip=strip))
    return open_like(against, spec.origin, strip)

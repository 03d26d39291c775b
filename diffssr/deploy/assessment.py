"""The one verdict on a bundle. The terminal, `--json` and the report all show it as it is worded here."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Literal

from diffssr.deploy.cost import live_advice
from diffssr.deploy.evidence import Evidence
from diffssr.graphs.estimate import LIVE_BOARD, LIVE_MS

State = Literal["ready", "caution", "do not ship"]
LEAST_GAIN = 0.005  # dB. Less would be shown as 0.00


@dataclass(frozen=True)
class Concern:
    summary: str  # a clause of the headline
    cause: str
    remedy: str
    blocks: bool = False


@dataclass(frozen=True)
class NextStep:
    text: str
    command: str


@dataclass(frozen=True)
class Assessment:
    """A bundle that must not ship has no `steps`."""

    state: State
    headline: str
    findings: list[Concern]
    unchecked: list[str]
    steps: list[NextStep]  # on the device


def assess(evidence: Evidence) -> Assessment:
    judges = _rows, _score, _own_frames, _speed, _engines
    findings = [finding for judge in judges if (finding := judge(evidence))]
    unchecked = _unchecked(evidence)
    if blocking := [finding for finding in findings if finding.blocks]:
        return Assessment("do not ship", f"Do not ship: {_joined(blocking)}", findings, unchecked, [])
    steps = _steps(evidence)
    if findings:
        return Assessment("caution", f"Faithful to PyTorch, but {_joined(findings)}", findings, unchecked, steps)
    proof = "its engines passed on this machine" if evidence.engines else "no engine has run yet"
    return Assessment("ready", f"Ready to try on the device: {proof}", [], unchecked, steps)


def _joined(findings: list[Concern]) -> str:
    return ", and ".join(finding.summary for finding in findings)


def _rows(evidence: Evidence) -> Concern | None:
    """A wrong rig is in the bundle, and would spoil every frame. Without a rig only the data is at fault."""
    alignment = evidence.alignment
    if alignment is None or alignment.state == "ok":
        return None
    summary = "its rig does not fit the data" if evidence.has_rig else "the data is not a rectified pair, left first"
    return Concern(summary, alignment.cause, alignment.remedy, blocks=evidence.has_rig)


def _score(evidence: Evidence) -> Concern | None:
    if evidence.only_interpolates:
        cause = "The network adds nothing to a plain bicubic enlargement of its input."
        return Concern("it only interpolates", cause, "Check that its trained weights are loaded.")
    # At x1 nothing was shrunk, so bicubic is the original itself.
    if (gain := evidence.gain) >= LEAST_GAIN or evidence.bundle.spec.scale == 1:
        return None
    summary = f"it scores {-gain:.2f} dB below bicubic" if gain <= -LEAST_GAIN else "it scores no better than bicubic"
    data = evidence.data.name if evidence.data else "the sample pair"
    cause = f"On {data}, shrunk and upscaled again, the network itself is no closer to the original than bicubic is."
    remedy = "A perceptual network does so by design: judge it by the report's crops. Otherwise "
    if evidence.bundle.spec.origin.convention:
        return Concern(summary, cause, remedy + "check that its trained weights are loaded, and check --net-range.")
    return Concern(summary, cause, remedy + "train it for longer, or take a shipped model.")


def _own_frames(evidence: Evidence) -> Concern | None:
    """Flicker and row error do not count here, since any sharpening raises them a little."""
    native = evidence.native
    if native is None or not {"consistent disparities", "tags read"} & set(native.worse):
        return None
    remedy = "It may be sharpening the sensor's noise. Take a camera model such as cam-x2, or fine-tune one."
    return Concern("it does worse than bicubic on your frames at their own size", native.verdict, remedy)


def _speed(evidence: Evidence) -> Concern | None:
    cost = evidence.costs["fp16"]
    if cost.estimate_ms[LIVE_BOARD] <= LIVE_MS:
        return None
    cause, _, remedy = (live_advice(cost) or "").partition(". ")
    return Concern("it is too heavy to run live on an Orin Nano", f"{cause}.", remedy)


def _engines(evidence: Evidence) -> Concern | None:
    """A failed engine is this machine's fault, so it does not stop the bundle."""
    failed = [check for check in evidence.checks if check.name.endswith(" engine") and check.status == "failed"]
    if not failed:
        return None
    summary = "an engine failed" if "passed" in evidence.engines.values() else "no engine passed"
    cause = " ".join(f"The {check.name} failed: {'; '.join(check.reasons).rstrip('.')}." for check in failed)
    remedy = "The device builds and checks its own engines, and uses only one that passes."
    return Concern(f"{summary} on this machine", cause, remedy)


def _unchecked(evidence: Evidence) -> list[str]:
    if evidence.engines:
        items = ["An engine on any other machine. Each builds and checks its own."]
    else:
        items = ["Any TensorRT engine. The graphs ran on a CPU, and the device builds and checks its own engines."]
    if evidence.has_rig and evidence.alignment is None:
        why = "The data has too little texture to tell." if evidence.data else "Give raw pairs of it as --data."
        items.append(f"Whether the rig fits the camera. {why}")
    if evidence.native is None:
        why = "The views are too small to measure." if evidence.data else "Give some as --data."
        items.append(f"Whether it helps on your own frames. {why}")
    return [*items, "A live camera."]


def _steps(evidence: Evidence) -> list[NextStep]:
    folder = shlex.quote(f"./{evidence.name}")
    return [
        NextStep("Copy the bundle over, and see that nothing is lacking.", "diffssr doctor"),
        NextStep("Build the engines, and check each against the stored output.", f"diffssr build {folder}"),
        NextStep("Measure the speed.", f"diffssr bench {folder}"),
        NextStep(
            "Look at the picture. For another camera, replace csi.", f"diffssr stream csi --model {folder} --preview"
        ),
    ]

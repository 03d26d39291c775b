"""The models that come inside the package."""

from __future__ import annotations

from pathlib import Path

WEIGHTS = Path(__file__).parents[1] / "weights"
BICUBIC = {"bicubic-x2": 2, "bicubic-x4": 4}
CAMERA_MODELS = ("cam-x2", "lite-x2")  # from the best to the fastest
DEFAULT_MODEL = CAMERA_MODELS[0]


def checkpoints() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}


def graph(model: str) -> Path | None:
    """A shipped model's graph of any size, with which a device needs no torch."""
    return checkpoints()[model].with_suffix(".onnx") if model in checkpoints() else None

"""The models that come inside the package."""

from __future__ import annotations

from pathlib import Path

from diffssr.core.pair import Size

WEIGHTS = Path(__file__).parents[1] / "weights"
BICUBIC = {"bicubic-x2": 2, "bicubic-x4": 4}
BUNDLES = WEIGHTS / "bundles"
DEFAULT_MODEL, CAMERA_MODEL = "rt-x2", "cam-x2"


def checkpoints() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}


def graph(model: str) -> Path | None:
    """A shipped model's graph of any size, with which a device needs no torch."""
    return checkpoints()[model].with_suffix(".onnx") if model in checkpoints() else None


def bundles(model: str) -> dict[Size, Path]:
    """A shipped model's prebuilt bundles, with which a device needs no host."""
    folders = sorted((BUNDLES / model).glob("*x*")) if model in checkpoints() else []
    return {Size.of(folder.name): folder for folder in folders}

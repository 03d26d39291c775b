"""stella_vslam's settings, where `Camera` is the rectified view and `StereoRectifier` holds the two lenses."""

from __future__ import annotations

from diffssr.rig.containers import Document
from diffssr.rig.geometry import RigError
from diffssr.rig.keys import parsed

MODELS = {"perspective": "plumb_bob"}


def translated(document: Document) -> Document:
    """The same rig under ordinary names. Any other document is left as it is."""
    entries = {".".join(key[-2:]): words for key, words in document.items()}
    if not any(name.startswith("StereoRectifier.K_") for name in entries):
        return document

    def words(name: str) -> list[str]:
        if name not in entries:
            raise RigError(f"it is a stella_vslam file, and lacks {name}")
        return entries[name]

    def number(name: str) -> float:
        return float(parsed(f"Camera.{name}", words(f"Camera.{name}"), 1)[0])

    model = " ".join(entries.get("StereoRectifier.model", ["perspective"]))
    rig: Document = {
        ("width",): words("Camera.cols"),
        ("height",): words("Camera.rows"),
        ("distortion_model",): [MODELS.get(model, model)],
    }
    fx, fy, cx, cy = map(number, ("fx", "fy", "cx", "cy"))
    for eye, offset in (("left", 0), ("right", -abs(number("focal_x_baseline")))):
        rig |= {(f"{name}_{eye}",): words(f"StereoRectifier.{name}_{eye}") for name in "KDR"}
        rig[f"P_{eye}",] = [str(value) for value in (fx, 0, cx, offset, 0, fy, cy, 0, 0, 0, 1, 0)]
    return rig

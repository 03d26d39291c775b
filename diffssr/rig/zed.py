"""A ZED's factory file, SN*.conf, which holds a rig for each of the camera's modes."""

from __future__ import annotations

from diffssr.core.pair import Size
from diffssr.rig.containers import Document
from diffssr.rig.geometry import RigError
from diffssr.rig.keys import parsed

MODES = {
    Size(3840, 2160): "4k",
    Size(3200, 1800): "qhdplus",
    Size(2208, 1242): "2k",
    Size(1920, 1200): "fhd1200",
    Size(1920, 1080): "fhd",
    Size(1280, 720): "hd",
    Size(960, 600): "svga",
    Size(672, 376): "vga",
}


def for_size(document: Document, size: Size) -> Document:
    """The rig of one mode, under ordinary names. A document that is not a ZED's is left as it is."""
    sections: dict[str, dict[str, list[str]]] = {}
    for key, words in document.items():
        sections.setdefault(key[0].lower(), {})[key[-1].lower()] = words
    if not (sizes := {known: mode for known, mode in MODES.items() if f"left_cam_{mode}" in sections}):
        return document
    if size not in sizes:
        raise RigError(
            f"it has sections for {', '.join(map(str, sizes))}, and the views are {size}: capture at one of those"
        )
    mode, stereo = sizes[size], sections.get("stereo", {})

    def value(name: str) -> str:
        """Newer files drop the mode from some keys. A key that is not there must not read as 0."""
        if (key := f"{name}_{mode}") not in stereo and (key := name) not in stereo:
            raise RigError(f"its [STEREO] section lacks {name.upper()}_{mode.upper()}")
        return str(parsed(key, stereo[key], 1)[0])

    # The oldest files give the baseline alone.
    offsets = map(value, ("ty", "tz")) if any(key.startswith(("ty", "tz")) for key in stereo) else ("0", "0")
    rig: Document = {
        ("R",): [value("rx"), value("cv"), value("rz")],
        ("T",): [str(-float(value("baseline"))), *offsets],
        ("unit",): ["mm"],
        ("size",): list(map(str, size)),
    }
    for eye in ("left", "right"):
        camera = sections.get(f"{eye}_cam_{mode}", {})
        if distortion := sections.get(f"{eye}_disto"):  # which replaces all of the mode's coefficients
            camera = {name: words for name, words in camera.items() if not name.startswith(("k", "p"))} | distortion
        rig |= {(eye, name): words for name, words in camera.items()}
    return rig

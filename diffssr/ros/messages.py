"""Image and CameraInfo messages: to pixels and a rig, and back."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.geometry import Matrix
from diffssr.rig.rectifier import Rectifier
from diffssr.ros.serialising import HEADER, IMAGE, INFO, build

log = logging.getLogger(__name__)

# Each encoding less its depth: its channels, and OpenCV's conversion to RGB. OpenCV names a mosaic by another corner.
ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
}
ALIASES = {"8UC1": "mono8", "16UC1": "mono16", "8UC3": "bgr8", "8UC4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
FRAME = "left_camera_optical_frame"  # of both eyes: the right one's P holds its offset


class Labels(NamedTuple):
    """What the output's messages take over from the input's."""

    frame_ids: tuple[str, str] = (FRAME, FRAME)
    mono: bool = False

    @classmethod
    def of(cls, images: Sequence[Any], *, swap: bool) -> Labels:
        left, right = (images[i].header.frame_id for i in ((-1, 0) if swap else (0, -1)))
        return cls((left, right), all(_encoding(image).startswith("mono") for image in images))


def stamp(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def _encoding(image: Any) -> str:
    """A compressed image's format begins with it: `bayer_rggb8; jpeg compressed`."""
    name = image.encoding if hasattr(image, "encoding") else image.format.partition(";")[0]
    return ALIASES.get(name, name)


def is_depth(image: Any, topic: str) -> bool:
    """Or disparity, or confidence: a measurement, and not a picture."""
    name = image.encoding if hasattr(image, "encoding") else image.format
    measured = re.match(r"16[US]C|32[FS]C|64FC", name) or "compressedDepth" in name
    return bool(measured or (_encoding(image) == "mono16" and re.search("depth|disp|conf", topic)))


def pixels(image: Any, topic: str) -> Pixels:
    """An Image or a CompressedImage as uint8 RGB."""
    array, kind = _unpacked(image, topic) if hasattr(image, "encoding") else _decompressed(image, topic)
    if array.itemsize == 2:
        array = cv2.convertScaleAbs(array.astype(np.uint16), alpha=1 / 257)
    conversion = ENCODINGS[kind][1]
    return np.array(array, order="C") if conversion is None else np.asarray(cv2.cvtColor(array, conversion), np.uint8)


def warn_if_dark(image: Any, topic: str) -> None:
    """No message says how many of the 16 bits a sensor fills."""
    if _encoding(image).endswith("16") and pixels(image, topic).max() <= 16:
        log.warning("%s fills at most 12 of its 16 bits, so it comes out nearly black. Publish it in 8 bits.", topic)


def _unpacked(image: Any, topic: str) -> tuple[Any, str]:
    match = re.fullmatch(r"([a-z_]+)(8|16)?", _encoding(image))
    if not match or match[1] not in ENCODINGS:
        raise DiffssrError(
            f"{topic} has the encoding {image.encoding!r}, which is not read. "
            "Give pictures in rgb8, bgr8, bgra8, mono8, mono16, Bayer or YUV 4:2:2."
        )
    depth, channels = (
        np.dtype((">u2" if image.is_bigendian else "<u2") if match[2] == "16" else "u1"),
        ENCODINGS[match[1]][0],
    )
    row, height = image.width * channels * depth.itemsize, image.height
    if not (height and 0 < row <= image.step and len(image.data) >= image.step * height) or (channels == 2 and row % 4):
        raise DiffssrError(
            f"A picture on {topic} is {image.width}x{height} {image.encoding} with a step of {image.step}, "
            f"which its {len(image.data)} bytes do not fit. Check its publisher."
        )
    strides = (image.step, channels * depth.itemsize, depth.itemsize)
    return np.ndarray((height, image.width, channels), depth, image.data, strides=strides), match[1]


def _decompressed(image: Any, topic: str) -> tuple[Any, str]:
    array = cv2.imdecode(image.data, cv2.IMREAD_UNCHANGED) if len(image.data) else None
    if array is None or array.dtype not in (np.uint8, np.uint16):
        raise DiffssrError(
            f"A picture on {topic} ({image.format!r}) is damaged, or is not JPEG or PNG. "
            "Decode video such as H.264 to an Image topic first."
        )
    if array.ndim == 2:
        mosaic = re.match("bayer_(rggb|bggr|gbrg|grbg)", image.format)
        return array, mosaic[0] if mosaic else "mono"
    return array, ("rgb" if "compressed rgb" in image.format else "bgr") + "a" * (array.shape[2] == 4)


def own_rig(infos: Sequence[Any], size: Size, *, rectified: bool, baseline_mm: float | None) -> Rectifier:
    """From a camera's two CameraInfo messages. An error says why they describe no stereo rig of that size."""
    rig = Rectifier.of(Rectifier.from_camera_info(*infos, rectified=rectified), baseline_mm=baseline_mm)
    rig.rig_for(size)
    # Some drivers, such as the ZED's for its raw topics, put each lens's own matrix in P.
    if not np.allclose(infos[0].p[[0, 5, 6]], infos[1].p[[0, 5, 6]], atol=0.1):
        raise DiffssrError("Their projections differ, so they were not calibrated as a stereo pair.")
    return rig


def refuse_second_rectification(rig: Rectifier, topic: str) -> None:
    if rig.has_rig:
        raise DiffssrError(
            f"{topic} is already rectified, and --rig would rectify it twice. Leave --rig out, or use the raw topics."
        )


def header(ns: int, frame_id: str) -> Any:
    if not 0 <= ns < 2**31 * 10**9:
        raise DiffssrError(f"A ROS stamp cannot hold the time {ns / 1e9:g} s. Give times from 0 to the year 2038.")
    time = build("builtin_interfaces/msg/Time", sec=ns // 10**9, nanosec=ns % 10**9)
    return build(HEADER, stamp=time, frame_id=frame_id)


def outputs(pair: StereoPair, ns: int, projections: tuple[Matrix, Matrix] | None, labels: Labels) -> Iterator[Any]:
    """The messages of `topics.OUTPUTS`. Without a rig CameraInfo is all zeros, which is ROS's "not calibrated"."""
    width, height = pair.size
    whole = build("sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False)
    for eye, view in enumerate((pair.left, pair.right)):
        common = {"header": header(ns, labels.frame_ids[eye]), "height": height, "width": width}
        data = (view[..., 1] if labels.mono else view).ravel()
        encoding = "mono8" if labels.mono else "rgb8"
        yield build(IMAGE, **common, encoding=encoding, is_bigendian=0, step=data.size // height, data=data)
        p = np.zeros((3, 4)) if projections is None else np.asarray(projections[eye], np.float64)
        matrices = {"d": np.zeros(5), "k": p[:, :3].ravel(), "r": np.eye(3).ravel() * p[2, 2], "p": p.ravel()}
        yield build(INFO, **common, **matrices, distortion_model="plumb_bob", binning_x=0, binning_y=0, roi=whole)

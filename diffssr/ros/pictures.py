"""The pixels of Image and CompressedImage messages."""

from __future__ import annotations

import re
import warnings
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import MAX_PIXELS
from diffssr.ros.storage import TooLargeError

# For each encoding without its depth: its channels, and OpenCV's conversion to RGB.
ENCODINGS: dict[str, tuple[int, int | None]] = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    # OpenCV names a mosaic by another corner than ROS does.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}
PLANAR = ("nv12", "nv21")  # rows of luma, then half as many of chroma
ALIASES = {
    "8uc1": "mono8",
    "16uc1": "mono16",
    "y8": "mono8",
    "y16": "mono16",
    "8uc3": "bgr8",
    "16uc3": "bgr16",
    "8uc4": "bgra8",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
}
MEASUREMENT = re.compile(r"depth(?!_?cam|ai)|disp(arity)?(?![a-z])|conf(idence)?(?![a-z])")


def encoding_of(image: Any) -> str:
    """A compressed picture's format begins with the encoding that it had: `bayer_rggb8; jpeg compressed`."""
    name = (image.encoding if hasattr(image, "encoding") else image.format.partition(";")[0]).strip().lower()
    return ALIASES.get(name, name)


def is_depth(image: Any, topic: str) -> bool:
    """Also disparity or confidence. Infrared pictures share depth's 16-bit encodings, so there the name decides."""
    encoding = encoding_of(image)
    if re.match("16sc|32[fs]c|64fc", encoding) or "compressedDepth" in getattr(image, "format", ""):
        return True
    return encoding == "mono16" and bool(MEASUREMENT.search(re.sub(r".*(infra|(?<![a-z])ir\b)", "", topic.lower())))


def decode(image: Any, topic: str) -> NDArray[Any]:
    """A new array of 8 or 16 bits: [H, W] for a grey picture, and otherwise [H, W, 3] RGB."""
    array, kind = _unpacked(image, topic) if hasattr(image, "encoding") else _decompressed(image, topic)
    native, conversion = array.dtype.newbyteorder("="), ENCODINGS[kind][1]
    if conversion is None:
        return np.array(array, native, order="C")
    return np.asarray(cv2.cvtColor(array.astype(native, copy=False), conversion))


def _unpacked(image: Any, topic: str) -> tuple[NDArray[Any], str]:
    width, height, step = image.width, image.height, image.step
    if not (width and height):
        raise DiffssrError(f"A picture on {topic} is empty. Check its publisher.")
    match = re.fullmatch(r"(uyvy|yuyv|nv12|nv21)|(mono|rgba?|bgra?|bayer_[rgb]{4})(8|16)", encoding_of(image))
    kind = (match[1] or match[2]) if match else ""
    if not match or kind not in ENCODINGS:
        raise DiffssrError(
            f"{topic} has the encoding {image.encoding!r}, which is not read. "
            "Give pictures in rgb8, bgr8, bgra8, mono8, mono16, Bayer, YUV 4:2:2, NV12 or NV21."
        )
    sample = np.dtype("u1" if match[3] != "16" else ">u2" if image.is_bigendian else "<u2")
    channels = ENCODINGS[kind][0]
    if kind in PLANAR:
        if len(image.data) == step * height and step % 3 == 0:  # some drivers count the chroma into the step
            step = step * 2 // 3
        rows, even = height * 3 // 2, width % 2 == height % 2 == 0
    else:
        rows, even = height, channels != 2 or width % 2 == 0
    if not even or width * channels * sample.itemsize > step or len(image.data) < step * rows:
        raise DiffssrError(
            f"A picture on {topic} is {width}x{height} {image.encoding} with a step of {image.step}, "
            f"which its {len(image.data)} bytes do not fit. Check its publisher."
        )
    _check_size(width * height, topic)
    strides = step, channels * sample.itemsize, sample.itemsize
    array = np.ndarray((rows, width, channels), sample, image.data, strides=strides)
    return array[..., 0] if channels == 1 else array, kind


def _decompressed(image: Any, topic: str) -> tuple[NDArray[Any], str]:
    """The format has the encoding before compression, and after the word `compressed` that of what was stored."""
    pixels = _stated_pixels(image.data)
    _check_size(pixels, topic)
    array = cv2.imdecode(image.data, cv2.IMREAD_UNCHANGED) if pixels else None
    if array is None or array.dtype not in (np.uint8, np.uint16):
        raise DiffssrError(
            f"A picture on {topic} ({image.format!r}) is damaged, or is not JPEG or PNG. "
            "Decode video such as H.264 to an Image topic first."
        )
    before, stored = encoding_of(image), image.format.partition("compressed")[2].strip()
    if array.ndim == 2:
        mosaic = re.match("bayer_(rggb|bggr|gbrg|grbg)", stored or before)
        return array, mosaic[0] if mosaic else "mono"
    if before.startswith("mono"):
        return array[..., 1], "mono"
    return array, ("rgb" if stored.startswith("rgb") else "bgr") + "a" * (array.shape[2] == 4)


def _stated_pixels(data: NDArray[np.uint8]) -> int:
    """By the file's header alone. 0 if it has none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes under our limit
            header = Image.open(BytesIO(data.tobytes()), formats=("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM"))
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except Exception:  # parsers raise whatever they meet in a damaged file
        return 0
    return header.width * header.height


def _check_size(pixels: int, topic: str) -> None:
    if pixels > MAX_PIXELS:
        raise TooLargeError(
            f"A picture on {topic} has over {MAX_PIXELS // 10**6} million pixels, the limit for an image. "
            "Record smaller ones."
        )

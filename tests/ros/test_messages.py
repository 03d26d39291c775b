import cv2
import numpy as np
import pytest

from diffssr.core.errors import DiffssrError
from diffssr.ros import pictures
from diffssr.ros.serialising import deserialise, serialise, serialise_image
from tests.support.bags import Messages

ROS = Messages()
RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[..., 0]
DEEP = RGB.astype(np.uint16) * 250
OPAQUE = np.full((6, 8, 1), 255, np.uint8)
ORANGE = np.full((16, 16, 3), (220, 120, 30), np.uint8)


def read(message):
    return pictures.decode(deserialise(serialise(message), message.__msgtype__, "/t"), "/t")


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "array", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgba8", np.dstack([RGB, OPAQUE]), RGB),
        ("bgra8", np.dstack([RGB[..., ::-1], OPAQUE]), RGB),
        ("rgb16", DEEP, DEEP),
        ("mono8", RGB[..., 0], GREY),
        ("mono16", DEEP[..., 0], DEEP[..., 0]),
        ("16UC1", DEEP[..., 0].astype(">u2"), DEEP[..., 0]),
    ],
)
def test_each_encoding_gives_rgb_or_one_channel(encoding, array, expected, padding):
    found = read(ROS.image(array, 0, encoding, padding=padding))
    assert np.array_equal(found, expected) and found.flags.writeable and found.flags.c_contiguous


@pytest.mark.parametrize("order", ["rggb", "bggr", "gbrg", "grbg"])
def test_a_mosaic_keeps_its_colours(order):
    mosaic = np.tile(np.array([ORANGE[0, 0, "rgb".index(c)] for c in order]).reshape(2, 2), (8, 8))
    assert np.array_equal(read(ROS.image(mosaic, 0, f"bayer_{order}8")), ORANGE)
    assert np.array_equal(read(ROS.compressed(mosaic, 0, f"bayer_{order}8; png compressed ")), ORANGE)


@pytest.mark.parametrize(("encoding", "order"), [("yuv422", "uyvy"), ("yuv422_yuy2", "yuyv")])
def test_yuv_keeps_its_colours(encoding, order):
    planes = cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_I420).ravel()
    values = {"y": planes[0], "u": planes[256], "v": planes[-1]}
    packed = np.tile([values[c] for c in order], 16 * 8).reshape(16, 16, 2)
    assert np.abs(read(ROS.image(packed, 0, encoding)).astype(int) - ORANGE).max() <= 2


@pytest.mark.parametrize("form", ["jpeg", "rgb8; jpeg compressed bgr8", "bgr8; png compressed rgb8"])
def test_a_compressed_picture_keeps_its_colours(form):
    assert np.abs(read(ROS.compressed(ORANGE, 0, form)).astype(int) - ORANGE).max() <= 2


def test_a_compressed_picture_of_16_bits_matches_its_twin():
    assert np.array_equal(read(ROS.compressed(DEEP[..., 0], 0, "mono16; png compressed")), DEEP[..., 0])


@pytest.mark.parametrize("change", [{"step": 3}, {"height": 7}, {"height": 0}, {"width": 0}, {"encoding": "nv24"}])
def test_a_picture_that_does_not_fit_its_bytes_is_named(change):
    image = ROS.image(RGB, 0)
    vars(image).update(change)
    with pytest.raises(DiffssrError, match="/t "):
        read(image)


def test_video_is_not_taken_for_a_picture():
    image = ROS.compressed(RGB, 0)
    image.format, image.data = "h264", np.array([0, 0, 0, 1, 103], np.uint8)
    with pytest.raises(DiffssrError, match="'h264'"):
        read(image)


@pytest.mark.parametrize("padding", [0, 8])
@pytest.mark.parametrize("encoding", ["nv12", "nv21"])
def test_planar_yuv_keeps_its_colours(encoding, padding):
    planes = cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_I420).ravel()
    chroma = [planes[256], planes[-1]][:: 1 if encoding == "nv12" else -1]
    image = ROS.image(np.r_[planes[:256], np.tile(chroma, 64)].reshape(24, 16), 0, encoding, padding=padding)
    image.height = 16
    assert np.abs(read(image).astype(int) - ORANGE).max() <= 2


@pytest.mark.parametrize(
    ("form", "stored", "expected"),
    [
        ("png", GREY, GREY),
        ("bayer_rggb8; png compressed mono8", GREY, GREY),
        ("bayer_rggb8; png compressed bgr8", RGB, RGB),
        ("yuv422; png compressed mono8", GREY, GREY),
        ("mono8; png compressed bgr8", np.dstack([GREY] * 3), GREY),
        ("bayer_rggb8; png compressed bayer_rggb8", GREY, cv2.cvtColor(GREY, cv2.COLOR_BayerBG2RGB)),
    ],
)
def test_a_compressed_picture_is_decoded_by_what_it_holds(form, stored, expected):
    assert np.array_equal(read(ROS.compressed(stored, 0, form)), expected)


@pytest.mark.parametrize("view", [RGB, GREY, RGB[:, 1:4]])
@pytest.mark.parametrize("frame", ["", "a", "odd"])
def test_an_image_is_serialised_as_the_library_does_it(view, frame):
    message = ROS.image(view, 5, "mono8" if view.ndim == 2 else "rgb8", frame)
    assert serialise_image(message.header, view) == serialise(message)

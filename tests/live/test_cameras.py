import json
import sys
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from diffssr import Capture, DiffssrError, open_stream
from diffssr.core.errors import redacted
from diffssr.data.layout import flipped
from diffssr.live import cameras, gstreamer


@pytest.mark.skipif(gstreamer.available(), reason="this is what a user of pip's OpenCV is told")
def test_a_pipeline_without_gstreamer_says_why_and_how_to_mend_it(cli):
    cli("stream", "v4l2src ! queue").refused("no GStreamer", "pip uninstall opencv-python", "--system-site-packages")


@pytest.mark.parametrize(
    ("platform", "opened", "remedy"),
    [("linux", ("/dev/video1", cv2.CAP_V4L2), "`video` group"), ("win32", (1, cv2.CAP_ANY), "privacy settings")],
)
def test_usb_is_opened_in_the_systems_own_way(monkeypatch, platform, opened, remedy):
    monkeypatch.setattr(cv2, "VideoCapture", device := Mock(**{"return_value.isOpened.return_value": False}))
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(cameras, "_exists", lambda _: True)
    with pytest.raises(DiffssrError, match=remedy):
        next(cameras.parse("usb:1", Capture(), both_views=True).connect())
    device.assert_called_once_with(*opened)


def test_a_missing_device_is_named_before_opencv_tries_it(cli, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: pytest.fail("OpenCV was asked"))
    cli("stream", "/dev/video999").refused("no such device")


@pytest.mark.parametrize(("fourcc", "shape"), [("GREY", (32, 32)), ("YUYV", (32, 32, 3))])
def test_a_grey_camera_stays_one_channel(usb, fourcc, shape):
    usb.fourcc = fourcc
    with open_stream("usb", model="bicubic-x2") as stream:
        assert next(iter(stream)).pair.views[0].shape == shape


def test_flips_are_nvvidconvs():
    flips = ("".join(map(str, flipped(np.array([[1, 2], [3, 4]]), i).ravel())) for i in range(8))
    assert " ".join(flips) == "1234 2413 4321 3142 2143 4231 3412 1324"


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:hunter2@127.0.0.1/a",
        "rtsp://me:hun@ter/2 #hunter2@127.0.0.1/a",
        "http://127.0.0.1/a?user=me&password=hunter2&b=1",
        'rtspsrc location=rtsp://127.0.0.1/a user-pw="a hunter2" ! fakesink',
    ],
)
def test_passwords_are_redacted(text, cli):
    assert "hunter2" not in redacted(text) and "127.0.0.1/a" in redacted(text)
    assert "hunter2" not in json.dumps(vars(cli("stream", "a", "b", text, "--json")))

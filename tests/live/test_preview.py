"""The preview's server. Its page is in test_preview_page.py."""

import http.client
import json
import socket
import urllib.request
from contextlib import closing

import cv2
import numpy as np
import pytest

from diffssr import DiffssrError, Runner, open_stream
from diffssr.live.preview import Preview
from tests.support import making, rigs


class Cubic(Runner):
    scale, size, backend = 2, None, "test"

    def __call__(self, pair):
        return pair.map(lambda view: cv2.resize(view, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC))


def get(preview, path, **headers):
    with closing(http.client.HTTPConnection(*preview.server_address)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def picture(preview, path):
    return cv2.imdecode(np.frombuffer(get(preview, path)[1], np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def test_it_serves_loopback_alone_and_a_stuck_viewer_holds_nothing_up():
    with open_stream([making.noise_pair(8, 8)] * 3, model="bicubic-x2") as stream, Preview(":0", stream) as preview:
        assert preview.server_address[0] == "127.0.0.1" and get(preview, "/frame.jpg")[0] == 503
        with socket.create_connection(preview.server_address) as stuck:
            stuck.sendall(b"GET /frame.jpg HTTP/1.0\r\n")
            with preview._encoding:  # as a viewer holds it in the middle of an encode
                assert len(list(stream)) == 3
            paths = "/", "/frame.jpg", "/frame.jpg?unless=2", "/disparity.png", "/preview.py"
            assert [get(preview, path)[0] for path in paths] == [200, 200, 204, 200, 404]
        assert json.loads(get(preview, "/status.json")[1])["state"] == "ended"
        assert get(preview, "/frame.jpg", Host="elsewhere.example")[0] == 403
        with pytest.raises(DiffssrError, match="free HOST:PORT"):
            Preview(f":{preview.server_address[1]}", stream)


@pytest.mark.parametrize(("order", "grey"), [("after", False), ("after", True), ("before", False)])
def test_a_still_is_lossless_and_its_bicubic_half_is_rectified_in_our_order(tmp_path, order, grey):
    rig, raw = rigs.write(tmp_path, rigs.texts()["opencv"]), making.drawn_pair(0, *rigs.SIZE)
    with (
        open_stream(
            [raw.greyed() if grey else raw], model=Cubic(), rig=rig, rectify=order, roi="40,30,96,64"
        ) as stream,
        Preview(":0", stream) as preview,
    ):
        (frame,) = stream
        ours, bicubic = np.split(picture(preview, "/still.png"), 2)
        moving = [picture(preview, path) for path in ("/frame.jpg", "/frame.jpg?half=1")]
    assert np.array_equal(ours, np.hstack(frame.pair.stacked())) and np.abs(ours.astype(int) - bicubic).max() <= 1
    assert [sheet.shape[:2] for sheet in moving] == [(256, 384), (128, 192)]
    for sheet, most in zip(moving, (1.05, 1.15), strict=True):  # the quicker bicubic is no softer: it flatters no model
        above, below = (cv2.Laplacian(row, cv2.CV_32F).std() for row in np.split(sheet, 2))
        assert 0.95 < below / above < most


def test_a_stills_disparity_is_of_the_stills_moment():
    pairs = [making.drawn_pair(0), making.drawn_pair(1, 64, 32)]
    with open_stream(pairs, raw=True) as stream, Preview(":0", stream) as preview:
        next(frames := iter(stream))
        picture(preview, "/still.png")
        next(frames)
        shapes = [picture(preview, path).shape[:2] for path in ("/disparity.png?still=1", "/disparity.png")]
    assert shapes == [(160, 256), (32, 64)]


def test_a_listener_to_the_events_hears_of_the_end():
    with open_stream([making.noise_pair(8, 8)], raw=True) as stream, Preview(":0", stream) as preview:
        events = urllib.request.urlopen(f"http://127.0.0.1:{preview.server_port}/events", timeout=60)
        events.readline()
        list(stream)
    with events:
        assert json.loads(events.read().rpartition(b"data:")[2])["state"] == "ended"

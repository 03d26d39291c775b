import numpy as np
import pytest

from diffssr import StereoPair, open_stream, run_stream, upscale_files
from diffssr.data.capture import Capture
from diffssr.data.eyes import Arrangement, check_eyes
from diffssr.data.footage import Footage
from diffssr.data.layout import Layout
from diffssr.rig.rig import Rig
from tests.support import making
from tests.support.upscaling import warnings_in

GOOD = making.drawn_pair(0)
CROSSED, APART = StereoPair(GOOD.right, GOOD.left), StereoPair(GOOD.left, np.roll(GOOD.right, 9, axis=0))


@pytest.mark.parametrize("through", ["upscale", "stream", "footage"])
@pytest.mark.parametrize(
    ("pair", "axis", "flags", "words"),
    [
        (GOOD, 1, {}, None),
        (CROSSED, 0, {"swap": True, "top_bottom": True}, None),
        (APART, 1, {}, "9.0 px apart"),
        (CROSSED, 1, {}, "Add --swap"),
        (GOOD, 1, {"swap": True}, "Take --swap away"),
        (GOOD, 0, {}, "read as with --top-bottom"),
        (GOOD, 1, {"top_bottom": True}, "Take --top-bottom away"),
    ],
)
def test_a_picture_of_both_views_is_checked(tmp_path, caplog, through, pair, axis, flags, words):
    image = np.concatenate(pair.stacked(), axis)
    if through == "upscale":
        upscale_files(making.save(tmp_path / "a.png", image), output=tmp_path / "out", model="bicubic-x2", **flags)
    elif through == "stream":
        video = making.write_video(tmp_path / "a.mp4", [image])
        with open_stream(video, model="bicubic-x2", capture=Capture(**flags)) as stream:
            run_stream(stream)
    else:
        Footage(making.write_video(tmp_path / "a.mp4", [image]), capture=Capture(**flags))
    assert [words in warning for warning in warnings_in(caplog)] == ([True] if words else [])


def test_a_folder_is_checked_once_past_its_blank_pairs(tmp_path, caplog):
    for i, pair in enumerate([StereoPair(*np.zeros((2, 32, 32), np.uint8)), APART, APART]):
        making.save_pair(tmp_path / f"in/{i}", pair)
    upscale_files(tmp_path / "in", output=tmp_path / "out", model="bicubic-x2")
    Footage(tmp_path / "in")
    assert ["9.0 px apart" in warning for warning in warnings_in(caplog)] == [True, True]


def test_a_file_that_misstates_its_layout_is_not_sent_to_a_flag_that_would_change_nothing(tmp_path, caplog):
    path = making.save(tmp_path / "a.pns", np.hstack(GOOD.stacked()), format="PNG")
    upscale_files(path, output=tmp_path / "out", model="bicubic-x2")
    assert ["as their file states" in warning for warning in warnings_in(caplog)] == [True]


def test_a_camera_whose_views_are_one_above_the_other_is_told_so():
    side_by_side = Layout()
    found = check_eyes(side_by_side.split(np.vstack(GOOD.views)), Rig(), Arrangement(side_by_side, side_by_side, True))
    assert found.warning == "The views are one above the other. Add --top-bottom."

import numpy as np
import pytest
from PIL import Image

from diffssr import DiffssrError, StereoPair

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize("view", [GREY, GREY[..., None], GREY[:, ::-2], GREY.T, GREY[:1, :1], GREY[:, :3]])
def test_a_grey_view_gets_three_equal_channels(view):
    pair = StereoPair(view, 255 - view)
    assert pair.is_grey() and pair.left.shape == (*view.shape[:2], 3)
    assert np.array_equal(pair.right[..., 2].ravel(), 255 - view.ravel())


def test_a_grey_pair_stays_one_channel_and_keeps_what_is_drawn_on_it():
    pair = StereoPair(GREY, GREY)
    assert np.shares_memory(pair.crop(1, 1, 3, 2).views[0], GREY)
    pair.left[0] = 200
    assert pair.channels == 1 and pair.views[0][0].tolist() == [200] * 6 and np.array_equal(pair.views[1], GREY)
    assert StereoPair(GREY, pair.right).views[0].shape == (4, 6, 3)


def test_a_colour_view_is_not_copied():
    view = np.zeros((4, 6, 3), np.uint8)
    assert StereoPair(view, view).left is view


@pytest.mark.parametrize(
    ("view", "words"),
    [
        (None, "is None"),
        ("r.png", "a str"),
        (Image.fromarray(GREY), "numpy array"),
        (GREY / 255, "float64 .* 0 to 255"),
        (GREY.astype(np.uint16), "uint16"),
        (np.zeros((4, 6, 4), np.uint8), "no alpha"),
        (np.zeros((3, 4, 6), np.uint8), "channels last"),
        (np.zeros((1, 4, 6, 3), np.uint8), r"\[1, 4, 6, 3\]"),
        (GREY[0], r"\[6\]"),
        (GREY[:0], "one pixel"),
        (GREY[1:], "6x3"),
    ],
)
def test_anything_else_is_refused_with_its_eye(view, words):
    with pytest.raises(DiffssrError, match=f"right.*{words}"):
        StereoPair(GREY, view)

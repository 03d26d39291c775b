import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffssr import DiffssrError
from diffssr.data.folders import find_pairs

CONVENTIONS = [
    ("left/{}.png", "right/{}.png"),
    ("Left/{}.PNG", "RIGHT/{}.jpg"),
    ("left/{}_L.png", "right/{}_R.png"),
    ("{}_L.png", "{}_R.png"),
    ("{}-left.JPG", "{}-right.JPG"),
    ("left0{}.jpg", "right0{}.jpg"),
    ("left/Left_0{}.png", "right/Right_0{}.png"),
    ("training/image_2/{}.png", "training/image_3/{}.png"),
    ("mav0/cam0/data/{}.png", "mav0/cam1/data/{}.png"),
    ("{}/im0.png", "{}/im1.png"),
    ("{}/hr0.png", "{}/hr1.png"),
]
STRAYS = [".DS_Store", "notes.txt", "cover.png", "left/._a.png", ".git/x_L.png", "__MACOSX/x_L.png", "left/Thumbs.db"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@given(st.sampled_from(CONVENTIONS), st.sets(st.text("a1 é图[*'", min_size=1, max_size=5), min_size=2, max_size=5))
def test_every_convention_pairs_any_names(convention, names):
    lone, *names = sorted(names)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        touch(folder, *STRAYS, convention[1].format(lone), *(eye.format(name) for eye in convention for name in names))
        listing = find_pairs(folder)
    assert {(pair.left, pair.right) for pair in listing.pairs} == {
        tuple(folder / eye.format(n) for eye in convention) for n in names
    }
    assert len({pair.name for pair in listing.pairs}) == len(names)
    assert listing.unpaired == [folder / convention[1].format(lone)]


def test_numbers_sort_as_numbers_and_two_folders_pair_by_name(tmp_path):
    touch(tmp_path, *(f"{eye}/{i}.png" for eye in "ab" for i in (10, 9, 100)))
    assert [pair.name for pair in find_pairs(tmp_path / "a", tmp_path / "b").pairs] == ["9", "10", "100"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["left/a.png", "right/a.png", "b_L.png", "b_R.png"], "more than one way"),
        (["a_L.png", "a_L.jpg", "a_R.png"], "same view"),
        (["a.png", "b.png"], "no stereo pairs"),
        (["a_L.png"], "no other view for .*a_L.png"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, cause):
    touch(tmp_path, *names)
    with pytest.raises(DiffssrError, match=cause):
        find_pairs(tmp_path)

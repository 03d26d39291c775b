import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffssr import DiffssrError
from diffssr.data.folders import find_pairs, image_files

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
    ("leftImg8bit/city/0{}0_leftImg8bit.png", "rightImg8bit/city/0{}0_rightImg8bit.png"),
    ("stereoLeft/imageL0{}0.png", "stereoRight/imageR0{}0.png"),
    ("zedx_left/0{}0_left.png", "zedx_right/0{}0_right.png"),
    ("left_img_0{}0.png", "right_img_0{}0.png"),
    ("image_lcam_front/0{}0_lcam_front.png", "image_rcam_front/0{}0_rcam_front.png"),
    ("L/0{}0.png", "R/0{}0.png"),
    ("00/image_0/0{}0.png", "00/image_1/0{}0.png"),
    ("colored_0/0{}0.png", "colored_1/0{}0.png"),
    ("cam0_0{}0.png", "cam1_0{}0.png"),
    ("infra1/0{}0.png", "infra2/0{}0.png"),
    ("0{}0/view1.png", "0{}0/view5.png"),
]
STRAYS = [".DS_Store", "notes.txt", "cover.png", "left/._a.png", ".git/x_L.png", "__MACOSX/x_L.png", "left/Thumbs.db"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("convention", CONVENTIONS)
@settings(max_examples=10)
@given(names=st.sets(st.text("a1 é图[*'", min_size=1, max_size=5), min_size=2, max_size=5))
def test_every_convention_pairs_any_names(convention, names):
    lone, *names = sorted(names)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        touch(folder, *STRAYS, convention[1].format(lone), *(eye.format(name) for eye in convention for name in names))
        listing = find_pairs(folder)
    assert {pair.files for pair in listing.pairs} == {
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
        (["image_0.png", "image_1.png", "image_2.png", "image_3.png"], "no stereo pairs"),
        (["rgb_left/0.png", "rgb_right/0.png", "depth_left/0.png", "depth_right/0.png"], "more than one way"),
        (["left/a.heic", "right/a.heic"], "Only PNG.*left/a.heic"),
        (["a_L.png"], "no other view for .*a_L.png"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, cause):
    touch(tmp_path, *names)
    with pytest.raises(DiffssrError, match=cause):
        find_pairs(tmp_path)


def found(folder, *roots):
    listing = find_pairs(*(folder / root for root in roots or ["."]))
    assert not listing.unpaired
    return [(pair.name, *(str(view.relative_to(folder)) for view in pair.files)) for pair in listing.pairs]


@pytest.mark.parametrize(
    ("pair", "extras"),
    [
        (("0", "image_2/0.png", "image_3/0.png"), ["image_0/0.png", "image_1/0.png"]),
        (("0", "colored_0/0.png", "colored_1/0.png"), ["image_0/0.png", "image_1/0.png", "disp_occ/0.png"]),
        (("image/0", "image_left/0_left.png", "image_right/0_right.png"), ["depth_left/0_left_depth.png"]),
        (("cam/turn_0", "cam_left/turn_left_0.png", "cam_right/turn_left_0.png"), []),
        (("A", "A/view1.png", "A/view5.png"), ["A/view0.png", "A/view6.png", "A/disp1.png"]),
    ],
)
def test_a_data_sets_own_pair_wins_over_its_extras(tmp_path, pair, extras):
    touch(tmp_path, *pair[1:], *extras)
    assert found(tmp_path) == [pair]


@pytest.mark.parametrize("names", [("x_leftImg8bit", "x_rightImg8bit"), ("imageL0", "imageR0"), ("cam0_7", "cam1_7")])
def test_two_folders_pair_whatever_marks_their_files_have(tmp_path, names):
    touch(tmp_path, *(files := (f"a/{names[0]}.png", f"b/{names[1]}.png")))
    assert [pair[1:] for pair in found(tmp_path, "a", "b")] == [files]


@pytest.mark.parametrize("roots", [(), ("left", "right")])
def test_folders_that_link_to_each_other_count_once(tmp_path, roots):
    touch(tmp_path, *(f"{eye}/{i}.png" for eye in ("left", "right") for i in range(3)))
    for link, target in {"left/other": "right", "right/other": "left", "left/up": ".", "a": "left"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert found(tmp_path, *roots) == [(str(i), f"left/{i}.png", f"right/{i}.png") for i in range(3)]


def test_many_folders_that_all_link_to_each_other_are_listed_once(tmp_path):
    touch(tmp_path, *(f"{i}/a.png" for i in range(12)))
    for i in range(12):
        for other in range(12):
            (tmp_path / f"{i}/to {other}").symlink_to(tmp_path / str(other))
    assert len(image_files(tmp_path)) == len(image_files(tmp_path / "0")) == 12


def test_a_link_may_name_a_folder_as_an_eye(tmp_path):
    touch(tmp_path, "a/data/0.png", "b/data/0.png")
    (tmp_path / "left").symlink_to("a")
    (tmp_path / "right").symlink_to("b")
    assert found(tmp_path) == [("data/0", "left/data/0.png", "right/data/0.png")]


START = 1_700_000_000_123_000_000


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (START + 7, str),
        (START, lambda ns: ns // 10**3),
        (START, lambda ns: f"frame_{ns // 10**6}"),
        (START, lambda ns: f"{ns // 10**9}.{ns % 10**9 // 10**3:06}"),
        (START, lambda ns: f"{ns // 10**9}_{ns % 10**9:09}"),
        (2 * 10**15 + 7, str),  # 23 days from boot, or microseconds of 2033
        (5 * 10**9, "{:019}".format),
    ],
)
def test_names_that_are_times_pair_by_them_in_any_unit(tmp_path, start, name):
    stamps = [(start + i * 10**8, start + i * 10**8 + 3 * 10**6) for i in range(5)]
    touch(tmp_path, *(f"cam{eye}/{name(ns)}.png" for pair in stamps for eye, ns in enumerate(pair)))
    (tmp_path / f"cam1/{name(stamps.pop(2)[1])}.png").unlink()
    listing = find_pairs(tmp_path)
    assert [pair.stamps for pair in listing.complete()] == stamps and (len(listing.unpaired), listing.step) == (
        1,
        10**8,
    )
    with pytest.raises(DiffssrError, match="no stereo pairs"):
        find_pairs(tmp_path, max_skew_ns=10**6)


@pytest.mark.parametrize("name", ["{:010}", "{:018}", "2024010112000{}", "2024010112000{}123"])
def test_counters_and_dates_are_not_times(tmp_path, name):
    touch(tmp_path, *(f"{eye}/{name.format(i)}.png" for eye in ("left", "right") for i in range(3)))
    assert [pair.stamps for pair in find_pairs(tmp_path).pairs] == [None] * 3

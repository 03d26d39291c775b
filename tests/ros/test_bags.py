import gc
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import Writer

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.core.pairing import Pairer
from diffssr.rig.rectifier import Rectifier
from diffssr.ros.bags import StereoBag
from diffssr.ros.parts import is_bag
from tests.support import bags
from tests.support.bags import LEFT, RIGHT, START, STEP, Messages

PAIRS = [StereoPair(*np.random.default_rng(i).integers(0, 256, (2, 24, 32, 3), np.uint8)) for i in range(12)]
RECT = ("/stereo/left/image_rect", "/stereo/right/image_rect")
ROS = Messages()


def recorded(path, pairs=PAIRS, **options):
    return bags.write(path, Messages(1 if path.suffix == ".bag" else 2).camera(pairs), **options)


def held(bag, pairs=PAIRS):
    """How many frames it has, each checked to the pixel and the nanosecond."""
    frames = list(bag.frames())
    for i, (left, right) in enumerate(frames):
        assert left.ns == START + i * STEP
        assert np.array_equal(left.image, pairs[i].left) and np.array_equal(right.image, pairs[i].right)
    return len(frames)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mcap", {}),
        ("a.mcap", {"compression": "STORAGE"}),
        ("a.db3", {}),
        ("a.bag", {}),
        ("a.bag", {"compression": "BZ2"}),
        ("a.bag", {"compression": "LZ4"}),
        *(("a", {"storage": s, "compression": c}) for s in ("mcap", "db3") for c in (None, "FILE", "MESSAGE")),
    ],
)
def test_every_kind_of_bag_gives_its_pairs_and_its_rig(tmp_path, caplog, name, options):
    (folder := tmp_path / "in").mkdir()
    recorded(folder / name, **options)
    path = folder.rename(tmp_path / "相机 #1? 50%") / name
    before = sorted(path.parent.rglob("*"))
    assert is_bag(path)
    bag = StereoBag(path)
    assert (held(bag), bag.count, bag.rate, bag.topics) == (12, 12, 20, (LEFT, RIGHT))
    assert bag.rig.plan((32, 24)).geometry.baseline == pytest.approx(0.1)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    del bag
    gc.collect()
    assert sorted(path.parent.rglob("*")) == before
    assert not list((tmp_path / "cache").glob("bags/*"))


@pytest.mark.parametrize("kind", ["mcap", "db3", "bag"])
def test_a_split_recording_is_read_in_the_order_of_its_numbers(tmp_path, kind):
    for i, pair in enumerate(PAIRS):  # part 10 sorts before part 2 as text
        bags.write(tmp_path / f"run_{i}.{kind}", Messages(1 + (kind != "bag")).camera([pair], first=i, info=i == 0))
    (tmp_path / f"._run_0.{kind}").write_text("left by macOS")
    assert held(StereoBag(tmp_path)) == 12


def test_a_part_that_playback_unpacked_is_read_once(tmp_path):
    path = recorded(tmp_path / "run_0", storage="db3", compression="FILE")
    shutil.copy(recorded(tmp_path / "plain.db3"), path / "run_0.db3")
    assert held(StereoBag(path)) == 12


def test_a_folder_of_pictures_that_also_holds_a_bag_is_not_one(tmp_path):
    recorded(tmp_path / "out.mcap")
    assert not is_bag(tmp_path) and not is_bag(tmp_path / "a.mp4")


def test_humbles_database_has_no_definitions(tmp_path):
    with closing(sqlite3.connect(path := recorded(tmp_path / "a.db3"))) as database:
        database.executescript("DROP TABLE message_definitions; ALTER TABLE topics DROP type_description_hash")
    assert held(StereoBag(path)) == 12


def test_an_mcap_with_no_index_and_no_definitions_is_not_called_cut_off(tmp_path, caplog):
    with recorded(tmp_path / "a.mcap").open("rb") as file:
        writer, channels = Writer(str(tmp_path / "b.mcap"), use_chunking=False), {}
        writer.start("ros2")
        for schema, channel, message in make_reader(file).iter_messages():
            if channel.id not in channels:
                kind = writer.register_schema(schema.name, "", b"")
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", kind)
            writer.add_message(channels[channel.id], message.log_time, message.data, 0)
        writer.finish()
    assert held(StereoBag(tmp_path / "b.mcap")) == 12
    assert "cut off" not in caplog.text


@pytest.mark.parametrize(
    ("name", "compression"),
    [("a.mcap", None), ("a.mcap", "STORAGE"), ("a.db3", None), ("a.bag", None), ("a.bag", "LZ4")],
)
def test_a_recording_that_was_cut_off_gives_what_it_holds(tmp_path, caplog, name, compression):
    pairs = [StereoPair(*np.random.default_rng(i).integers(0, 256, (2, 300, 400, 3), np.uint8)) for i in range(10)]
    path = recorded(tmp_path / name, pairs, compression=compression)
    os.truncate(path, path.stat().st_size * 3 // 4)
    assert held(StereoBag(path), pairs) in (6, 7)
    assert f"{path} was cut off" in caplog.text


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag"])
def test_a_bag_cut_anywhere_gives_true_pairs_or_one_error(tmp_path, name):
    whole = recorded(tmp_path / name).read_bytes()

    @given(st.integers(0, len(whole)))
    def check(length):
        (tmp_path / name).write_bytes(whole[:length])
        try:
            bag = StereoBag(tmp_path / name)
        except DiffssrError as error:
            assert name in str(error)
        else:
            assert held(bag) >= 1

    check()


def test_a_killed_recorders_last_messages_are_in_its_wal_file(tmp_path, caplog):
    (tmp_path / "killed").mkdir()
    with closing(sqlite3.connect(recorded(tmp_path / "a_0.db3"))) as database:
        rows = database.execute("SELECT * FROM messages").fetchall()
        database.executescript("DELETE FROM messages; PRAGMA journal_mode=WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        database.commit()
        for name in ("a_0.db3", "a_0.db3-wal"):
            shutil.copy(tmp_path / name, tmp_path / "killed")
    assert held(StereoBag(tmp_path / "killed")) == 12
    assert "cut off" in caplog.text


def test_a_damaged_chunk_in_a_whole_bag_is_an_error(tmp_path):
    data = bytearray((path := recorded(tmp_path / "a.mcap", compression="STORAGE")).read_bytes())
    data[80:200] = bytes(120)
    path.write_bytes(data)
    with pytest.raises(DiffssrError, match=r"a\.mcap is damaged"):
        StereoBag(path)


def test_stamps_pair_the_eyes_whatever_the_order_of_recording(tmp_path):
    """One eye is recorded after the whole of the other, 3 ms apart, and has lost its third picture."""
    made = [
        m for m in ROS.camera(PAIRS, info=False, skew=3_000_000) if bags.stamp(m[1]) != START + 2 * STEP + 3_000_000
    ]
    made.sort(key=lambda m: m[0])
    bag, pairer = StereoBag(bags.write(tmp_path / "a.mcap", [(*m, i) for i, m in enumerate(made)])), Pairer()
    stamps = [(left.ns, right.ns) for left, right in bag.frames(pairer)]
    assert stamps == [(START + i * STEP, START + i * STEP + 3_000_000) for i in range(12) if i != 2]
    assert pairer.dropped == 1


def test_pictures_without_stamps_pair_by_their_times_of_recording(tmp_path, caplog):
    made = [(t, ROS.image(bags.pixels(m), 0), bags.stamp(m)) for t, m in ROS.camera(PAIRS, info=False)]
    assert held(StereoBag(bags.write(tmp_path / "a.mcap", made))) == 12
    assert "no stamps" in caplog.text


def depth():
    metres, millimetres = np.ones((24, 32), np.float32), np.ones((24, 32), np.uint16)
    for eye in ("left", "right"):
        yield f"/other/{eye}/image", ROS.image(metres, START, "32FC1")
        yield f"/depth/{eye}", ROS.image(millimetres, START, "mono16")
    yield "/stereo/depth/compressedDepth", ROS.compressed(millimetres, START, "16UC1; compressedDepth png")


@pytest.mark.parametrize(
    ("lens", "options", "chosen"),
    [
        ({"distortion": -0.1}, {}, (LEFT, RIGHT)),
        ({}, {}, RECT),  # a CameraInfo with no distortion is that of the rectified topics
        ({"info": False}, {}, RECT),
        ({"focal": 0.0}, {}, RECT),
        ({"info": False}, {"raw": True}, (LEFT, RIGHT)),
        ({}, {"topics": ("stereo/left/image_rect", RECT[1])}, RECT),
    ],
)
def test_of_one_cameras_topics_the_raw_ones_are_taken_if_there_is_a_rig(tmp_path, lens, options, chosen):
    copies = [ROS.camera(PAIRS[:1], t, info=False) for t in (RECT, (f"{LEFT}/compressed", f"{RIGHT}/compressed"))]
    path = bags.write(tmp_path / "a.mcap", chain(*copies, depth(), ROS.camera(PAIRS[:1], **lens)))
    assert StereoBag(path, **options).topics == chosen


def test_rectified_topics_are_not_rectified_again(tmp_path):
    raw = StereoBag(bags.write(tmp_path / "raw.mcap", ROS.camera(PAIRS, distortion=-0.4)))
    assert not np.array_equal(raw.rig.rectify(PAIRS[0]).left, PAIRS[0].left)
    rect = StereoBag(path := bags.write(tmp_path / "rect.mcap", ROS.camera(PAIRS, RECT, distortion=-0.4)))
    assert np.array_equal(rect.rig.rectify(PAIRS[0]).left, PAIRS[0].left)
    assert rect.rig.plan((32, 24)).baseline == pytest.approx(0.1)
    with pytest.raises(DiffssrError, match="rectify it twice"):
        StereoBag(path, rig=raw.rig)


def test_a_given_rig_baseline_and_framing_count(tmp_path):
    path = recorded(tmp_path / "a.mcap")
    rig = Rectifier.from_camera_info(ROS.info((32, 24), 0), ROS.info((32, 24), 0, baseline=0.3))
    assert StereoBag(path, rig=rig).rig.plan((32, 24)).geometry.baseline == pytest.approx(0.3)
    framed = StereoBag(path, rig=Rectifier(roi="0,0,16,8"), baseline_mm=50).rig.plan((32, 24)).geometry
    assert (framed.size, framed.baseline) == ((16, 8), pytest.approx(0.05))


def test_an_uncalibrated_camera_has_no_rig_and_says_so(tmp_path, caplog):
    assert not StereoBag(bags.write(tmp_path / "a.mcap", ROS.camera(PAIRS, focal=0.0))).rig.has_cameras
    assert "is not used. Its matrices are all zeros" in caplog.text


def test_one_topic_can_hold_both_views(tmp_path):
    whole = np.hstack([PAIRS[0].left, PAIRS[0].right])
    infos = [m for m in ROS.camera(PAIRS[:1]) if m[0].endswith("info")]
    made = [("/image_raw", ROS.image(whole, START)), ("/image_raw/compressed", ROS.compressed(whole, START))]
    bag = StereoBag(bags.write(tmp_path / "a.mcap", [*made, *infos, *depth()]))
    ((image,),) = bag.frames()
    assert bag.topics == ("/image_raw",) and np.array_equal(image.image, whole) and bag.rig.has_cameras
    assert StereoBag(bag.path, ("/image_raw/compressed",) * 2).topics == ("/image_raw/compressed",)


@pytest.mark.parametrize(
    ("made", "topics", "words"),
    [
        ([*ROS.camera(PAIRS[:1]), *ROS.camera(PAIRS[:1], ("/cam0/image", "/cam1/image"))], None,
         f"--topics /cam0/image /cam1/image; --topics {LEFT} {RIGHT}"),
        (list(ROS.camera(PAIRS[:1], ("/a/image", "/b/image"))), None, "--topics LEFT RIGHT from /a/image, /b/image"),
        (list(ROS.camera(PAIRS[:1]))[:2], None, f"{LEFT} in .* is one eye"),
        (list(ROS.camera(PAIRS[:1])), ("/x", RIGHT), f"no pictures on /x. Give --topics from {LEFT}, {RIGHT}"),
        ([("/imu", ROS.imu(START))], None, "no image topic, only /imu"),
        (list(depth()), ("/other/left/image", "/other/right/image"), "encoding '32FC1'"),
        ([], None, "holds no message"),
    ],
)  # fmt: skip
def test_what_cannot_be_chosen_is_listed(tmp_path, made, topics, words):
    with pytest.raises(DiffssrError, match=words):
        StereoBag(bags.write(tmp_path / "a.mcap", made), topics)


def test_a_wide_picture_is_split_only_if_its_halves_show_one_scene(tmp_path, hr):
    def written(name, picture):
        return bags.write(tmp_path / name, [("/camera/image_raw", ROS.image(picture, START))])

    assert StereoBag(written("both.mcap", np.hstack(hr.stacked()))).topics == ("/camera/image_raw",)
    with pytest.raises(DiffssrError, match="looks like one eye"):
        StereoBag(written("one.mcap", hr.left[100:400, :740]))

import numpy as np
import pytest

from diffssr.data.footage import Footage
from diffssr.data.reader import open_recording
from tests.support import bags, flags, making
from tests.support.upscaling import BICUBIC

PAIR = making.drawn_pair(0)
READING = {"--top-bottom", "--swap", "--joined", "--topics", "--max-skew", "--bit-depth"}


@pytest.mark.parametrize(
    "command", ["upscale", "stream", "ros", "train", "calibrate", "deploy", "verify", "eval", "rig"]
)
def test_every_command_that_takes_footage_has_the_same_flags(command):
    assert flags.flags_of(command) >= READING


def test_rig_takes_every_camera_setting_of_stream():
    camera = {"--capture-size", "--fps", "--sensor-mode", "--flip", "--exposure", "--gain", "--white-balance"}
    assert flags.flags_of("rig") >= camera <= flags.flags_of("stream")


@pytest.mark.parametrize("command", ["calibrate", "deploy", "verify", "eval", "train"])
def test_every_command_reads_the_layout_and_checks_the_eyes(cli, graph, tmp_path, monkeypatch, command):
    def first_pair(footage, *_):
        seen.append(next(iter(footage._recording)).pair)
        raise KeyboardInterrupt

    monkeypatch.setattr("diffssr.data.footage.Footage.recorded", first_pair)
    both, seen = making.save(tmp_path / "both.png", np.vstack([PAIR.right, PAIR.left])), []
    arguments = {
        "calibrate": (graph, "-o", tmp_path / "int8.onnx", "--data", both),
        "deploy": ("rt-x2", "--size", "32x16", "-o", tmp_path / "bundle", "--int8", "--data", both),
        "verify": (graph, "--data", both),
        "eval": (both, *BICUBIC),
        "train": ("rt-x2", "-o", tmp_path / "run", "--data", both),
    }[command]
    told = cli(command, *arguments).err
    assert "read as with --top-bottom" in told and "Add --swap" in told
    assert "warning" not in cli(command, *arguments, "--top-bottom", "--swap").err
    assert np.array_equal([pair.views for pair in seen], [PAIR.views[::-1], PAIR.views])


def test_a_top_and_bottom_video_is_read_so_past_its_black_start(cli, tmp_path):
    picture = np.vstack(PAIR.views)
    video = making.write_video(tmp_path / "a.mp4", [0 * picture, picture, picture])
    result = cli("upscale", video, "-o", tmp_path / "out", *BICUBIC, "--json")
    assert result.json["pairs"] == 3 and "--rig" not in result.err
    assert making.load(tmp_path / "out/left/000002.png").shape[:2] == (2 * PAIR.size.height, 2 * PAIR.size.width)


def test_a_recorded_folder_replays_with_its_stamps_even_if_its_last_row_was_cut(tmp_path):
    for i in (0, 2, 3):
        for eye in ("left", "right"):
            making.save(tmp_path / eye / f"{i:06d}.png", PAIR.left[:4, :4])
    rows = "0,1700000000.000000001,1700000000.000000002\n2,1700000000.100000000,1700000000.100000003\n3,17"
    (tmp_path / "timestamps.csv").write_text(f"sequence,left_time,right_time\n{rows}")
    stamps = [[ns - 17 * 10**17 for ns in timed.stamps] for timed in open_recording(tmp_path)]
    assert stamps[:2] == [[1, 2], [10**8, 10**8 + 3]] and 10**8 < stamps[2][0] < 2 * 10**8


def test_grey_pictures_stay_one_channel(tmp_path):
    files = tmp_path / "l.png", tmp_path / "r.png"
    for path, view in zip(files, PAIR.greyed().views, strict=True):
        making.save(path, view)
    assert [timed.pair.channels for timed in open_recording(*files)] == [1]


def test_a_data_set_ends_where_a_bags_camera_info_changes(tmp_path, caplog):
    made, pairs = bags.Messages(), [making.noise_pair(16, 16)] * 8
    bag = bags.write(tmp_path / "a.mcap", [*made.camera(pairs), *made.camera(pairs, first=8, focal=200.0)])
    assert [name for name, _ in Footage(bag)] == ["frame 0 of a.mcap", "frame 5 of a.mcap"]
    assert "CameraInfo has changed by frame 10" in caplog.text

"""`open_stream` and `diffssr stream`: the rig, the region, the model and what is refused."""

import re

import cv2
import numpy as np
import pytest

from diffssr import DiffssrError, Rectifier, StereoPair, load_runner, open_stream, run_stream
from diffssr.core.pair import Size
from tests.support import making, rigs
from tests.support.live import Copying, Handed, until
from tests.support.toys import toy_graph

RAW = making.drawn_pair(0, *rigs.SIZE)


@pytest.fixture
def rig(tmp_path):
    return rigs.write(tmp_path, rigs.texts()["opencv"])


class Doubling:
    """A user's own runner, written before there was `start`."""

    scale, size, backend = 2, None, "own"

    def __init__(self):
        self.seen = []

    def __call__(self, pair):
        self.seen.append(pair)
        views = (cv2.resize(view, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for view in (pair.left, pair.right))
        return StereoPair(*views)

    def close(self):
        pass


def only_frame(pair=RAW, **arguments):
    with open_stream([pair], **arguments) as stream:
        (frame,) = stream
    return frame


def same(a, b):
    return np.array_equal(a.stacked(), b.stacked())


def test_a_given_runner_sees_the_sensors_own_pixels_unless_told_otherwise(rig):
    after = only_frame(model=(first := Doubling()), rig=rig)
    before = only_frame(model=(second := Doubling()), rig=rig, rectify="before")
    assert same(first.seen[0], RAW) and same(second.seen[0], Rectifier(rig)(RAW, interpolation=cv2.INTER_CUBIC))
    assert np.abs(after.pair.stacked().astype(int) - before.pair.stacked()).mean() < 2
    assert same(after.small, Rectifier(rig)(RAW))


@pytest.mark.parametrize(("to_runner", "to_stream"), [(True, False), (False, True), (True, True)])
def test_a_pair_is_rectified_once_whoever_has_the_rig(rig, to_runner, to_stream):
    roi = (200, 100, 64, 48)
    expected = only_frame(model="bicubic-x2", rig=rig, roi=roi)
    frame = only_frame(model=load_runner("bicubic-x2", rig=rig * to_runner), rig=rig * to_stream, roi=roi)
    assert same(frame.pair, expected.pair) and same(frame.small, expected.small)
    assert np.array_equal(frame.projections, expected.projections)


@pytest.mark.parametrize(
    "framing", [{}, {"roi": "280,120,160,120"}, {"roi": (280, 120, 160, 120), "resize": "120x100"}]
)
def test_a_frames_geometry_finds_a_known_point(rig, framing):
    point = np.array([0.1, -0.05, 2.0])
    frame = only_frame(rigs.spot_pair(point), model=Doubling(), rig=rig, **framing)
    moments = [cv2.moments(view[..., 0]) for view in (frame.pair.left, frame.pair.right)]
    (x, y), (other_x, _) = [(m["m10"] / m["m00"], m["m01"] / m["m00"]) for m in moments]
    found = frame.Q @ (x, y, x - other_x, 1)
    assert frame.rotations[0].T @ found[:3] / found[3] == pytest.approx(point, abs=0.01)
    assert frame.baseline == pytest.approx(np.linalg.norm(rigs.T))
    assert frame.pair.size == tuple(2 * side for side in frame.small.size)


def test_a_frame_has_the_geometry_of_its_own_size_while_the_next_is_under_way(rig):
    pairs, model = [RAW, RAW.crop(0, 0, 640, 360)], Doubling()
    with open_stream(pairs, model=model, rig=rig) as stream:
        until(lambda: len(model.seen) == 2)
        frames = list(stream)
    for pair, frame in zip(pairs, frames, strict=True):
        (alone := Rectifier(rig))(pair)
        assert np.allclose(frame.projections, alone.projections(frame.pair.size))


def test_a_region_is_written_with_its_camera_info(cli, rig, tmp_path):
    source = making.write_pairs(tmp_path / "in", 1, width=rigs.SIZE.width, height=rigs.SIZE.height)
    result = cli("stream", source, "-m", "bicubic-x2", "--rig", *rig, "--roi", "8,16,32,24", "-o", tmp_path / "out")
    assert result.code == 0 and making.load(tmp_path / "out/left/000000.png").shape == (48, 64, 3)
    assert {"left.yaml", "right.yaml", "rotations.yaml"} <= set(making.files_in(tmp_path / "out"))


def test_a_shipped_model_takes_a_camera_of_any_size(usb):
    with open_stream("usb", model="cam-x2", backend="onnxruntime") as stream:
        assert next(iter(stream)).pair.size == (32, 32)
        status = stream.status()
    assert (status.model, status.backend, status.precision) == ("cam-x2", "onnxruntime-cpu", "fp16")


def test_a_stored_graph_of_another_size_is_given_the_choices(graph, caplog):
    large, small = making.noise_pair(100, 64), making.noise_pair(16, 16)
    with pytest.raises(DiffssrError, match=r"100x64.*96x64.*deploy --size 100x64.*--roi.*--tile"):
        only_frame(large, model=graph, live=True)
    assert only_frame(large, model=graph, live=True, tile=True).pair.size == (200, 128)
    assert only_frame(large, model=graph, live=True, roi="2,0,96,64").pair.size == (192, 128)
    assert "cost as much" not in caplog.text
    assert only_frame(small, model=graph, live=True).pair.size == (32, 32) and "cost as much" in caplog.text


def test_a_stored_graph_is_held_to_the_raw_pixels_that_a_region_needs(rig, tmp_path, caplog):
    region = {"rig": rig, "roi": (320, 170, 32, 24), "live": True}
    small = toy_graph(tmp_path / "small.onnx", size=Size(32, 24))
    only_frame(model=small, rectify="before", **region)
    assert "made for" not in caplog.text
    only_frame(model=small, **region)
    advised = Size.of(re.search(r"several passes.*--size (\w+)", caplog.text)[1])
    caplog.clear()
    fitting = toy_graph(tmp_path / "fitting.onnx", size=advised)
    only_frame(model=fitting, **region)
    assert "made for" not in caplog.text
    with load_runner(fitting, rig=rig, roi=region["roi"]) as runner:
        assert runner.passes(RAW.size) == 1


def test_a_wrapper_that_forwards_attributes_is_not_bypassed():
    class Inverting:
        def __getattr__(self, name):
            return getattr(inner, name)

        def __call__(self, pair):
            return StereoPair(*(255 - inner(pair).stacked()))

    inner, pair = load_runner("bicubic-x2"), making.noise_pair(8, 8)
    expected = Inverting()(pair)
    assert same(only_frame(pair, model=Inverting()).pair, expected)


def test_a_module_serves_as_a_model():
    from torch import nn

    pair = making.noise_pair(16, 8)
    frame = only_frame(pair, model=nn.Upsample(scale_factor=2), backend="pytorch")
    assert np.array_equal(frame.pair.left[::2, ::2], pair.left)


@pytest.mark.parametrize(
    ("source", "arguments"),
    [("absent.mp4", {}), ([], {}), ([RAW], {"roi": "0,0,999,1"}), ([RAW], {"raw": True}), ([RAW], {"preview": ":x"})],
)
def test_a_given_runner_is_closed_once_when_the_stream_cannot_open(source, arguments):
    with pytest.raises(DiffssrError):
        open_stream(source, model=(model := Copying()), **arguments)
    assert model.closed == 1


def test_a_given_runner_is_closed_once_after_its_stream():
    with open_stream([making.noise_pair(8, 8)], model=(model := Copying())) as stream:
        stream.close()
    assert model.closed == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("usb --fps 0.0001", "--fps cannot be 0.0001"),
        ("usb --max-skew inf", "--max-skew cannot be inf"),
        ("usb --gain nan", "--gain cannot be nan"),
        ("usb --capture-size 999999999x9", "--capture-size cannot be"),
        ("usb --resize 100000x100000", "Cannot resize to 100000x100000"),
        ("usb --frames 0", "--frames"),
        ("usb --preview-at localhost", "has no port"),
        ("usb --sensor-mode 1", "--sensor-mode would change nothing for /dev/video0"),
        ("usb --max-skew 5", "--max-skew would change nothing"),
        ("usb --topics a b", "--topics"),
        ("usb --raw --roi 0,0,4,4 --denoise 2", "Leave out --roi and --denoise"),
        ("usb --raw --baseline 60 --backend pytorch --tile", "Leave out --baseline and --backend and --tile"),
        ("usb --raw --precision int8 --strip 2 --max-disparity 9", "--precision and --max-disparity and --strip"),
        ("usb --raw -o run.mp4", "run.mcap, or to a folder"),
        ("usb --qp 20", "--qp is the quality of a video"),
        ("usb -m bicubic-x2 --strip 2", "Leave out --strip"),
        ("usb --raw --keep-topics", "--keep-topics"),
        ("usb -m bicubic-x2 --rectify before", "--rig"),
        ("usb -m bicubic-x2 --baseline 120", "--rig"),
        ("usb -m bicubic-x2 --roi 8,8,16,16", "outside the 16x16"),
        ("http://127.0.0.1:1/ --exposure 5", "--exposure would change nothing"),
    ],
)
def test_what_cannot_apply_is_refused(usb, cli, arguments, words):
    cli("stream", *arguments.split()).refused(words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("-o run.txt", "Cannot write video"), ("-o a.mp4 --keep-topics", "from a bag"), ("--camera-info info", "--rig")],
)
def test_a_bad_output_is_refused_before_the_model_is_built(usb, cli, monkeypatch, tmp_path, arguments, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("diffssr.live.upscaler.open_runner", lambda *_, **__: pytest.fail("the model was opened"))
    cli("stream", "usb", *arguments.split()).refused(words)
    assert not usb.opened and not list(tmp_path.iterdir())


def test_a_flag_that_changes_nothing_is_named(usb, cli, drawn):
    flags, usual = ["--tile", "--timeout=5"], ["-m", "bicubic-x2", "--frames", 1]
    result = cli("stream", drawn, *usual, *flags)
    assert result.code == 0 and all(f"{flag.partition('=')[0]} changes nothing" in result.err for flag in flags)
    assert "changes nothing" not in cli("stream", drawn, *usual).err + cli("stream", "usb", *usual, "--timeout=5").err


def test_any_number_of_frames_may_be_asked_for(cli, drawn):
    assert cli("stream", drawn, "--raw", "--frames", 10**20, "--json").json["frames"] == 10


def test_a_bag_gives_its_own_rig_and_exact_stamps(cli, rig, tmp_path):
    stamp = 1_700_000_000_123_456_789
    with open_stream([(RAW, stamp)], model=Copying(), rig=rig, roi="0,0,64,48") as stream:
        run_stream(stream, tmp_path / "run.mcap")
    with open_stream(tmp_path / "run.mcap", model="bicubic-x2", baseline_mm=200) as stream:
        (frame,) = stream
    assert (frame.left_ns, frame.pair.size, frame.baseline) == (stamp, (128, 96), pytest.approx(0.2))
    cli("stream", tmp_path / "run.mcap", "--exposure", 5).refused("--exposure")
    cli("stream", tmp_path / "run.mcap", tmp_path / "run.mcap").refused("both eyes")


def test_camera_info_that_is_left_from_another_run_is_named(cli, tmp_path):
    source = making.write_video(tmp_path / "in.mp4", making.counting_images(1))
    (tmp_path / "run.camera_info").mkdir()
    (tmp_path / "run.camera_info/left.yaml").touch()
    assert "from an earlier run" in cli("stream", source, "-m", "bicubic-x2", "-o", tmp_path / "run.mp4").err


def test_own_frames_all_arrive_and_grey_stays_grey(lr, tmp_path):
    pairs = [lr.crop(i, 100, 32, 16).greyed() for i in range(4)]
    with open_stream(pairs, model="rt-x2", backend="pytorch") as stream:
        frames = list(stream)
    assert [frame.sequence for frame in frames] == [0, 1, 2, 3]
    assert all(frame.pair.is_grey() and frame.pair.size == (64, 32) for frame in frames)
    run_stream(open_stream(pairs, raw=True), tmp_path / "out")
    assert making.load(tmp_path / "out/left/000003.png").shape == (16, 32)


def test_capture_settings_reach_the_camera_and_another_mode_is_noticed(usb, cli):
    arguments = ("stream", "usb:2", "--model", "bicubic-x2", "--frames", 1, "--capture-size")
    result = cli(*arguments, "16x16", "--fps", 60, "--exposure", 8)
    assert result.code == 0 and "30 frames a second, not the 60" in result.err
    settings = usb.opened[0].settings
    assert (usb.opened[0].path, settings[cv2.CAP_PROP_FRAME_WIDTH], settings[cv2.CAP_PROP_EXPOSURE]) == (
        "/dev/video2",
        32,
        80,
    )
    cli(*arguments, "672x376").refused("32x16", "1344x376")


def test_raw_records_untouched_pairs_with_their_times(cli, tmp_path):
    names = ("cam0/data/14037152732{}0000000.png", "cam1/data/14037152732{}1000000.png")
    folder = making.write_pairs(tmp_path / "in", 3, names, width=64, height=8)
    assert cli("stream", folder, "--raw", "-o", tmp_path / "out", "--json").json["skew_ms_max"] == pytest.approx(
        1, abs=0.01
    )
    assert np.array_equal(making.load(tmp_path / "out/right/000002.png"), making.drawn_pair(2, 64, 8).right)
    assert (tmp_path / "out/timestamps.csv").read_text().splitlines()[::3] == [
        "sequence,left_time,right_time",
        "2,1403715273.220000000,1403715273.221000000",
    ]
    cli("stream", folder, "--raw", "-o", tmp_path / "out").refused("not empty")
    cli("stream", folder, "--raw", "-o", folder / "out").refused("mix with the inputs")


@pytest.mark.parametrize("output", ["raw", "raw.mcap"])
def test_a_raw_recording_plays_back_with_its_exact_pixels_and_stamps(tmp_path, output):
    stamps = [1_700_000_000_123_456_789 + 33_000_001 * i for i in range(3)]
    pairs = [(making.noise_pair(16, 8, i), ns, ns + 1_000_003) for i, ns in enumerate(stamps)]
    with open_stream(pairs, raw=True) as stream:
        run_stream(stream, tmp_path / output)
    with open_stream(tmp_path / output, raw=True) as stream:
        for (pair, *times), frame in zip(pairs, stream, strict=True):
            assert same(frame.pair, pair) and [frame.left_ns, frame.right_ns] == times


def test_a_video_goes_on_by_one_frame_where_the_stamps_step_back(tmp_path):
    with open_stream([(making.noise_pair(8, 8), ns) for ns in (5.0, 5.1, 2.0, 2.1)], model=Copying()) as stream:
        run_stream(stream, tmp_path / "out.mp4")
    assert making.read_video(tmp_path / "out.mp4")[1] == pytest.approx([0, 0.1, 0.1333, 0.2333], abs=0.001)


def test_a_moved_region_gives_each_frame_its_own_geometry(rig):
    regions = [(200, 100, 64, 48), (300, 140, 64, 48)]
    (pairs := Handed()).put(RAW)
    with open_stream(pairs, model=Doubling(), rig=rig, roi=regions[0]) as stream:
        until(lambda: stream._overlap.results._item)  # the first pair is through, and not yet taken
        stream.steer(roi=regions[1])
        for refused, words in (({"roi": "0,0,9,9"}, "stays 64x48"), ({"roi": "660,0,64,48"}, "outside")):
            with pytest.raises(DiffssrError, match=words):
                stream.steer(**refused)
        pairs.put(RAW)
        pairs.put(None)
        frames = list(stream)
    for roi, frame in zip(regions, frames, strict=True):
        alone = only_frame(model=Doubling(), rig=rig, roi=roi)
        assert np.array_equal(frame.projections, alone.projections) and same(frame.small, alone.small)
        assert np.abs(frame.pair.stacked().astype(int) - alone.pair.stacked()).max() <= 1

import io
import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from diffssr import Capture, DiffssrError, Frame, StereoPair, open_stream, run_stream
from diffssr.data.video import Timing
from diffssr.live.backlog import Backlog
from diffssr.live.sinks import is_pipeline_sink, open_sink
from tests.support import making
from tests.support.live import PATIENCE, Copying

PAIR = making.noise_pair(16, 16)


def source(live=True):
    return SimpleNamespace(live=live, files=[], audio=None, timing=Timing(), capture=Capture())


def write(sink, count):
    for i in range(count):
        sink.write(Frame(PAIR, i, i / 30, i / 30))


@pytest.mark.parametrize(
    "text",
    [
        "fakesink",
        "autovideosink sync=false",
        "queue ! fakesink",
        " x264enc tune=zerolatency ! mp4mux ! filesink location=a.mp4",
        "video/x-raw,format=I420 ! jpegenc ! fakesink",
    ],
)
def test_a_pipeline_is_known_by_its_start(text):
    assert is_pipeline_sink(text) and not is_pipeline_sink(Path(text)) and not is_pipeline_sink(f"./{text}")


@pytest.mark.parametrize(
    "name", ["Wow ! Great.mp4", "wow ! great.MP4", "runs/a ! b", "video/a ! b", "heatsink test.mp4"]
)
def test_a_path_stays_a_path(name):
    assert not is_pipeline_sink(name)


def test_recorders_that_start_together_each_get_a_file(tmp_path, caplog):
    with ExitStack() as opened:
        sinks = [opened.enter_context(open_sink(tmp_path / "run.mp4", source())) for _ in range(4)]
        for sink, count in zip(sinks, (3, 2, 1, 0), strict=True):
            write(sink, count)
    assert {path.name: making.playable_frames(path) for path in tmp_path.iterdir()} == {
        "run.mp4": 3,
        "run-1.mp4": 2,
        "run-2.mp4": 1,
    }
    assert sinks[2].camera_info == tmp_path / "run-2.camera_info" and "run-2.mp4" in caplog.text


def test_a_cameras_bag_never_replaces_an_earlier_one(tmp_path):
    (tmp_path / "run.mcap").write_text("earlier")
    with open_sink(tmp_path / "run.mcap", source()) as sink:
        write(sink, 2)
    assert (tmp_path / "run.mcap").read_text() == "earlier"
    assert (tmp_path / "run-1.mcap").read_bytes().startswith(b"\x89MCAP")


def test_one_folder_takes_one_recorder_and_none_is_left_without_frames(tmp_path):
    first, second = (open_sink(tmp_path / "out", source()) for _ in range(2))
    with first, pytest.raises(DiffssrError, match="would mix"):
        second.__enter__()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "cause"), [(".", "would mix"), ("notes", "not a folder")])
def test_a_bad_folder_is_refused_before_it_is_entered(tmp_path, name, cause):
    (tmp_path / "notes").touch()
    with pytest.raises(DiffssrError, match=cause):
        open_sink(tmp_path / name, source())


def test_images_keep_their_stamps_to_the_nanosecond(tmp_path):
    ns = 1_700_000_000_000_000_001
    with open_sink(tmp_path, source()) as sink:
        sink.write(Frame(PAIR, 7, ns / 10**9, 0, left_ns=ns))
    assert (tmp_path / "timestamps.csv").read_text().split()[1] == "7,1700000000.000000001,0.000000000"


@pytest.mark.parametrize("live", [True, False])
def test_a_link_stays_a_link(tmp_path, live):
    for name in ("out.mp4", "out"):
        (tmp_path / name).symlink_to(tmp_path / "disk" / name)
        with open_sink(tmp_path / name, source(live)) as sink:
            write(sink, 2)
        assert (tmp_path / name).is_symlink()
    assert making.playable_frames(tmp_path / "disk/out.mp4") == 2 and (tmp_path / "disk/out/left/000001.png").exists()


@pytest.mark.parametrize("live", [True, False])
def test_a_fifo_is_written_to(tmp_path, live):
    os.mkfifo(path := tmp_path / "out.mkv")
    received = io.BytesIO()
    reader = threading.Thread(target=lambda: received.write(path.read_bytes()), daemon=True)
    reader.start()
    with open_sink(path, source(live)) as sink:
        write(sink, 3)
    reader.join(60)
    received.seek(0)
    with av.open(received) as video:
        assert path.is_fifo() and len(list(video.decode(video=0))) == 3


@pytest.mark.parametrize("name", ["out.mp4", "out"])
@pytest.mark.parametrize("live", [True, False])
def test_an_error_of_the_source_is_not_one_of_writing(tmp_path, name, live):
    with pytest.raises(FileNotFoundError, match="frame 3"), open_sink(tmp_path / name, source(live)) as sink:
        write(sink, 2)
        raise FileNotFoundError("frame 3")


def test_a_recording_stays_playable_when_the_disk_fills(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def camera():
        for seed in range(2000):
            time.sleep(0.005)
            yield making.noise_pair(64, 64, seed)

    with open_stream(camera(), live=True, model=Copying()) as stream:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
        try:
            with pytest.raises(DiffssrError, match="Cannot write"):
                run_stream(stream, tmp_path / "out.mp4")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert making.playable_frames(tmp_path / "out.mp4") > 20


def test_frames_are_prepared_side_by_side_and_committed_in_order_with_few_waiting():
    together, committed, waiting = threading.Barrier(3), [], []

    def prepare(frame):
        together.wait(PATIENCE)
        time.sleep(0.01 * (2 - frame.sequence % 3))
        return frame.sequence

    with Backlog(prepare, lambda _, result: committed.append(result), depth=3) as backlog:
        for i in range(9):
            backlog.add(Frame(PAIR, i, 0, 0))
            waiting.append(i + 1 - len(committed))
    assert committed == list(range(9)) and max(waiting) == 2


def test_the_last_frames_failure_is_raised_and_nothing_is_committed_after_a_failure():
    committed, both = [], threading.Barrier(2)
    with (
        pytest.raises(ZeroDivisionError),
        Backlog(lambda frame: (both.wait(PATIENCE), 1 / frame.sequence), lambda *a: committed.append(a), 4) as backlog,
    ):
        write(SimpleNamespace(write=backlog.add), 2)
    assert not committed


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("grey", [True, False])
def test_a_video_keeps_a_texture_of_two_levels_and_both_ends_of_the_range(tmp_path, live, grey):
    faint = np.random.default_rng(0).integers(-2, 3, (4, 32, 32)).repeat(2, 1).repeat(2, 2)
    views = (100 + faint).astype(np.uint8)
    views[:, :16, :16], views[:, :16, 16:32] = 0, 255
    sizes = {}
    for qp in (None, 30):
        with open_sink(path := tmp_path / f"{qp}.mp4", source(live), qp=qp) as sink:
            for i, view in enumerate(views if grey else views[..., None].repeat(3, -1)):
                sink.write(Frame(StereoPair(view, view), i, i / 30, i / 30))
        sizes[qp] = path.stat().st_size
    with open_stream(tmp_path / "None.mp4", raw=True) as stream:
        read = np.stack([frame.pair.left[..., 1] for frame in stream])
    assert np.std(read - views.astype(int)) < 0.4 * faint.std() and sizes[30] < sizes[None] / 2
    assert read[:, :8, :8].max() <= 1 and read[:, :8, 20:28].min() >= 254


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("x.mp4", {"raw": True}, "x.mcap, or to a folder"),
        ("x.mkv", {"qp": 52}, "--qp cannot be 52"),
        ("x.mcap", {"qp": 9}, "quality of a video"),
        ("x", {"qp": 9}, "quality of a video"),
    ],
)
def test_what_an_output_cannot_hold_is_refused(tmp_path, name, options, words):
    with pytest.raises(DiffssrError, match=words):
        open_sink(tmp_path / name, source(), **options)

import errno

import numpy as np
import pytest

from diffssr import Capture, DiffssrError, open_stream, run_stream
from tests.support import making
from tests.support.upscaling import BICUBIC

PAIR, NS = making.noise_pair(8, 8), 1_700_000_000_123_456_789


def stamps(source, **options):
    with open_stream(source, raw=True, **options) as stream:
        return [(frame.left_ns, frame.right_ns) for frame in stream]


def write_stamped(folder, times, skew=0):
    for ns in times:
        making.save(folder / f"cam0/data/{ns}.png", PAIR.left)
        making.save(folder / f"cam1/data/{ns + skew}.png", PAIR.right)
    return folder


def test_a_folders_stamps_keep_their_nanoseconds_unless_a_rate_is_given(tmp_path):
    times = [NS + i * 50_000_001 for i in range(3)]
    assert stamps(write_stamped(tmp_path, times, 3)) == [(ns, ns + 3) for ns in times]
    assert stamps(tmp_path, capture=Capture(swap=True)) == [(ns + 3, ns) for ns in times]
    assert stamps(tmp_path, capture=Capture(fps=10)) == [(i * 10**8, i * 10**8 + 3) for i in range(3)]


def test_names_in_microseconds_give_a_video_of_their_rate(cli, tmp_path):
    folder = write_stamped(tmp_path / "in", [NS // 1000 + i * 100_000 for i in range(4)])
    assert cli("stream", folder, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    assert making.read_video(tmp_path / "out.mp4")[1] == pytest.approx([0, 0.1, 0.2, 0.3])


@pytest.mark.parametrize("offset", [-900 * 10**9, 900 * 10**9, 0, 150_000_000])
def test_sequences_play_one_after_another(tmp_path, caplog, offset):
    for name, start in (("a", NS), ("b", NS + offset)):
        write_stamped(tmp_path / name, [start + i * 50_000_000 for i in range(3)])
    assert [left for left, _ in stamps(tmp_path)] == [NS + i * 50_000_000 for i in range(6)]
    assert ("another sequence" in caplog.text) == (offset != 150_000_000)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((NS,), (NS, NS)),
        ((np.int64(NS), NS + 1), (NS, NS + 1)),
        ((1.25, np.float32(1.5)), (1_250_000_000, 1_500_000_000)),
    ],
)
def test_a_generator_may_stamp_its_pairs(live, given, expected):
    assert stamps(iter([(PAIR, *given)]), live=live) == [expected]


@pytest.mark.parametrize(
    "item", [(PAIR.left, PAIR.right), (PAIR, "now"), (PAIR, np.nan), (PAIR, 1e18), (PAIR, 1, 2, 3), ()]
)
def test_anything_else_from_a_generator_is_refused(item):
    with pytest.raises(DiffssrError, match=r"takes StereoPair|not a timestamp"):
        stamps([item])


@pytest.mark.parametrize("output", ["out.mp4", "out"])
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("error", [TimeoutError("mine"), OSError(errno.ENOSPC, "mine"), BrokenPipeError(), KeyError(1)])
def test_an_error_in_a_generator_reaches_its_user_as_itself(tmp_path, output, live, error):
    def pairs():
        yield PAIR
        raise error

    with pytest.raises(type(error)) as caught, open_stream(pairs(), model="bicubic-x2", live=live) as stream:
        run_stream(stream, tmp_path / output)
    assert caught.value is error


@pytest.mark.parametrize(
    "flag", ["--exposure=5", "--gain=2", "--capture-size=8x8", "--white-balance=shade", "--max-skew=5"]
)
def test_a_cameras_settings_are_refused_for_recordings(cli, tmp_path, flag):
    video = making.write_video(tmp_path / "in.mp4", making.counting_images(1))
    for source in (video, making.write_pairs(tmp_path / "in", 1, width=8, height=8)):
        cli("stream", source, flag, *BICUBIC).refused(flag.partition("=")[0], source.name)
    cli("stream", video, "--fps", 5, *BICUBIC).refused("--fps")

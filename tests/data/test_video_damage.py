import re

import av
import numpy as np
import pytest

from diffssr.data.video import Timing, VideoReader
from diffssr.data.video_writer import VideoWriter
from tests.support import making
from tests.support.upscaling import BICUBIC, warnings_in

COUNT = 40
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
KINDS = {
    "a.mkv": {"cluster_time_limit": "300"},
    "a.ts": {},
    "a.avi": {},
    "front.mp4": {"movflags": "faststart"},
    "fragments.mp4": FRAGMENTS,
}


def write(path, times=range(COUNT), **options):
    """At 25 fps, with audio, and a key frame every 10."""
    with av.open(str(path), "w", container_options=options) as container:
        video = container.add_stream("libx264", 25, {"g": "10", "sc_threshold": "0", "bf": "0"}, width=64, height=32)
        audio = container.add_stream("aac", rate=16000, layout="mono")
        for time in times:
            frame = av.VideoFrame.from_ndarray(making.noise_pair(64, 32, time).left, "rgb24")
            tone = av.AudioFrame.from_ndarray(np.full((1, 640), 0.1, np.float32), "fltp", "mono")
            frame.pts, tone.pts, tone.sample_rate = time, 640 * time, 16000
            container.mux(video.encode(frame) + audio.encode(tone))
        container.mux(video.encode() + audio.encode())
    return path


def frames_read(path):
    reader = VideoReader(path)
    count = sum(1 for _ in reader.timed(0))
    reader.close()
    return count


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_file_with_gaps_gets_no_warning(tmp_path, caplog, name):
    times = [*range(10), *range(30, 45), 50]
    assert frames_read(write(tmp_path / name, times, **KINDS[name])) == len(times) and not warnings_in(caplog)


@pytest.mark.parametrize("name", KINDS)
def test_a_cut_file_gives_what_it_holds(cli, tmp_path, name):
    data = (path := write(tmp_path / name, **KINDS[name])).read_bytes()
    whole = making.read_video(path)[1]
    path.write_bytes(data[: len(data) * 2 // 3 | 1])
    result = cli("upscale", path, "-o", tmp_path / "out.mp4", *BICUBIC, "--json")
    pairs = result.json["pairs"]
    assert result.code == 0 and 20 <= pairs < 30 and len(making.read_video(tmp_path / "out.mp4")[0]) == pairs
    where, lost = re.search(r"cut short at (\S+) s(?:, by about (\d+))?", result.err).groups()
    assert float(where) == pytest.approx(whole[pairs] - whole[0], abs=0.01) and f"The {pairs} frames" in result.err
    assert name in ("a.ts", "fragments.mp4") or abs(int(lost) + pairs - COUNT) <= 2  # those two state no length


@pytest.mark.parametrize("name", KINDS)
def test_a_hole_is_read_past_and_counted(cli, tmp_path, name):
    data = (path := write(tmp_path / name, **KINDS[name])).read_bytes()
    whole = making.read_video(path)[1]
    start, length = len(data) * 4 // 10, len(data) // 6
    path.write_bytes(data[:start] + bytes(length) + data[start + length :])
    result = cli("upscale", path, "-o", tmp_path / "out.mp4", *BICUBIC, "--json")
    times = making.read_video(tmp_path / "out.mp4")[1]
    assert result.code == 0 and 24 <= len(times) < COUNT
    assert times[-1] - times[0] == pytest.approx(whole[-1] - whole[0], abs=0.01)
    losses = re.findall(r"(\d+) frame\(s\) are lost at (\S+) s", result.err)
    assert sum(int(lost) for lost, _ in losses) == COUNT - len(times), result.err
    gap = np.flatnonzero(np.diff(times) > np.diff(whole[: len(times)]) + 0.02)[0]
    assert float(losses[0][1]) == pytest.approx(whole[gap + 1] - whole[0], abs=0.01)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_our_own_recording_cut_by_a_full_disk_is_read(tmp_path, caplog, suffix):
    writer = VideoWriter(path := tmp_path / f"run{suffix}", Timing(), live=True)
    for i in range(COUNT):
        writer.write(making.noise_pair(64, 32, i).left, i / 30)
    unfinished = path.read_bytes()
    writer.close()
    path.write_bytes(unfinished[: len(unfinished) * 2 // 3])
    assert 18 < frames_read(path) < 30 and "cut short" in warnings_in(caplog)[0]


@pytest.mark.parametrize("tag", [b"00:00:0\xff.", b"00;00;01.", b"99:00:01."])
def test_a_damaged_duration_tag_does_no_harm(cli, tmp_path, tag):
    data = (path := write(tmp_path / "a.mkv")).read_bytes()
    assert b"00:00:01." in data
    path.write_bytes(data.replace(b"00:00:01.", tag))
    result = cli("upscale", path, "-o", tmp_path / "out.mkv", *BICUBIC, "--json")
    assert result.json["pairs"] == COUNT and "damaged" not in result.err


def test_an_avi_that_was_written_to_a_pipe_is_whole(tmp_path, caplog):
    class Pipe:
        write = (data := bytearray()).extend

    with av.open(str(write(tmp_path / "a.avi"))) as source, av.open(Pipe(), "w", "avi") as piped:
        stream = piped.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux(video=0)):
            packet.stream, packet.pts = stream, packet.dts
            piped.mux(packet)
    (tmp_path / "piped.avi").write_bytes(Pipe.data)
    assert frames_read(tmp_path / "piped.avi") == COUNT and not warnings_in(caplog)


def test_a_recording_that_was_joined_between_key_frames_says_so(tmp_path, caplog):
    with av.open(str(path := write(tmp_path / "a.ts"))) as container:
        place = list(container.demux(video=0))[4].pos
    path.write_bytes(path.read_bytes()[place:])
    assert frames_read(path) == COUNT - 10 and "6 frame(s) are lost before" in warnings_in(caplog)[0]


def test_a_damaged_audio_packet_costs_no_picture(cli, tmp_path):
    with av.open(str(path := write(tmp_path / "a.ts"))) as container:
        header = bytes(list(container.demux(audio=0))[10])[:7]
    data = bytearray(path.read_bytes())
    data[data.index(header, len(data) // 3) + 2] |= 0b111100  # a sample rate that ADTS does not have
    path.write_bytes(data)
    result = cli("upscale", path, "-o", tmp_path / "out.mp4", *BICUBIC, "--json")
    assert result.json["pairs"] == COUNT and "damaged audio" in result.err

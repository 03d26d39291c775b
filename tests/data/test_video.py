from fractions import Fraction

import av
import numpy as np
import pytest

from diffssr.data.footage import Footage
from tests.support import making
from tests.support.making import counting_images, files_in, read_video, write_video
from tests.support.upscaling import BICUBIC


@pytest.mark.parametrize("rate", [25, Fraction(30000, 1001), 7])
def test_stream_writes_every_frame_at_the_sources_rate(cli, tmp_path, rate):
    images = counting_images(13)
    result = cli(
        "stream", write_video(tmp_path / "in.mp4", images, rate), *BICUBIC, "-o", tmp_path / "out.mp4", "--json"
    )
    assert (result.json["frames"], result.json["dropped"]) == (13, 0)
    with av.open(str(tmp_path / "out.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.codec.name, stream.format.name, stream.average_rate, stream.frames) == (
            "h264",
            "yuvj420p",
            rate,
            13,
        )
    frames, _ = read_video(tmp_path / "out.mp4")
    assert frames[0].shape == (64, 128, 3)
    assert np.abs(np.array(frames, int)[:, 32, [32, 96]] - np.array(images)[:, 16, [16, 48]]).max() <= 3


def test_a_video_runs_a_shipped_models_graph(cli, tmp_path):
    result = cli("stream", write_video(tmp_path / "in.mp4", counting_images(2)), "--json")
    assert result.json["backend"] in ("onnxruntime-cpu", "tensorrt-fp16", "tensorrt-rtx-fp16")
    assert ("on the CPU" in result.err) == (result.json["backend"] == "onnxruntime-cpu")


@pytest.mark.parametrize("bt709", [False, True])
def test_colours_survive_at_an_odd_size(cli, tmp_path, bt709):
    image = np.empty((23, 2 * 37, 3), np.uint8)
    image[:, :37], image[:, 37:] = (220, 30, 40), (20, 200, 90)
    source = write_video(tmp_path / "in.mp4", [image] * 2, bt709=bt709)
    assert cli("upscale", source, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    assert cli("stream", source, "-o", tmp_path / "images", *BICUBIC).code == 0
    frame = read_video(tmp_path / "out.mp4")[0][0]
    assert frame.shape == (46, 148, 3) and np.abs(frame[20, [30, 110]].astype(int) - image[10, [15, 55]]).max() <= 3
    assert np.abs(making.load(tmp_path / "images/left/000000.png")[20, 30].astype(int) - image[10, 15]).max() <= 2


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_uneven_timing_and_sound_are_kept(cli, tmp_path, suffix):
    times = [0, 0.04, 0.08, 0.2, 0.24, 0.5, 0.52, 0.56, 0.6, 0.64]
    source = write_video(tmp_path / f"in{suffix}", counting_images(10), rate=10, times=times, audio=True)
    assert cli("upscale", source, "-o", tmp_path / f"out{suffix}", *BICUBIC).code == 0
    assert read_video(tmp_path / f"out{suffix}")[1] == pytest.approx(read_video(source)[1], abs=1e-3)

    def audio(path):
        with av.open(str(path)) as container:
            return [bytes(packet) for packet in container.demux(audio=0)]

    assert audio(tmp_path / f"out{suffix}") == audio(source)


def write_uneven(path, times, last=33, audio=None):
    """In milliseconds, with the tags of half-width side-by-side HD video."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"bf": "0"}, width=64, height=32)
        codec = stream.codec_context
        codec.time_base, codec.sample_aspect_ratio = Fraction(1, 1000), Fraction(2)
        codec.color_primaries = codec.color_trc = 1
        audio = audio and container.add_stream(audio, rate=8000)
        packets = []
        for time, image in zip(times, counting_images(len(times)), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = time, codec.time_base
            packets += stream.encode(frame)
        packets += stream.encode()
        packets[-1].duration = last
        container.mux(packets)
        if audio:
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 1600), np.int16), "s16", "stereo")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(audio.encode(frame))
    return path


def test_length_pixel_shape_and_colour_tags_are_kept(cli, tmp_path):
    source = write_uneven(tmp_path / "in.mp4", [0, 33, 100, 110, 500, 533, 1500])
    assert cli("upscale", source, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        stream = container.streams.video[0]
        assert container.duration / av.time_base == pytest.approx(1.53, abs=0.04)
        assert (stream.sample_aspect_ratio, stream.color_primaries, stream.color_trc) == (2, 1, 1)


def test_a_last_frame_that_is_held_is_no_cut(cli, tmp_path):
    source = write_uneven(tmp_path / "in.mkv", [0, 33, 67, 100], last=500)
    assert cli("stream", source, *BICUBIC, "--json").json["frames"] == 4


def test_an_avis_sound_goes_into_mp4(cli, tmp_path):
    source = write_uneven(tmp_path / "in.avi", [0, 33, 67], audio="pcm_s16le")
    assert cli("upscale", source, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) == 800


@pytest.mark.parametrize(("codec", "output"), [("pcm_u8", "out.mp4"), ("flac", "out.mov")])
def test_audio_that_does_not_fit_the_output_is_converted(cli, tmp_path, codec, output):
    with av.open(str(tmp_path / "in.mkv"), "w") as container:
        video, audio = container.add_stream("mjpeg", 1, pix_fmt="yuvj420p"), container.add_stream(codec, 8000)
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype="f4") * np.pi / 10)[None] / 2, "flt", "mono")
        tone.sample_rate, tone.pts, video.width, video.height = 8000, 0, 64, 32
        container.mux(video.encode(av.VideoFrame.from_ndarray(counting_images(1)[0])) + audio.encode(tone))
        container.mux(audio.encode())
    assert "becomes AAC" in cli("upscale", tmp_path / "in.mkv", "-o", tmp_path / output, *BICUBIC).err
    with av.open(str(tmp_path / output)) as container:
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.abs(np.fft.rfft(samples[:48_000])).argmax() == 400 and len(samples) == pytest.approx(48_000, rel=0.05)


def test_joined_clips_keep_their_audio(cli, tmp_path):
    clip = write_video(tmp_path / "clip.ts", counting_images(10), rate=10, audio=True)
    (tmp_path / "in.ts").write_bytes(clip.read_bytes() * 2)
    assert cli("upscale", tmp_path / "in.ts", "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert [float(one.duration * one.time_base) for one in container.streams] == pytest.approx([2, 2], abs=0.3)


def test_a_bare_stream_takes_its_rate_from_the_flag(cli, tmp_path):
    source = write_video(tmp_path / "in.h264", counting_images(4), rate=25)
    for flags, step in (((), 0.04), (("--fps", 10), 0.1)):
        assert cli("stream", source, "-o", tmp_path / "out.mp4", *flags, *BICUBIC).code == 0
        assert read_video(tmp_path / "out.mp4")[1] == pytest.approx(np.arange(4) * step)


def test_two_videos_pair_by_time(cli, tmp_path):
    images = counting_images(6)
    left = write_video(tmp_path / "l.mkv", images, times=[0, 0.04, 0.08, 0.12, 0.16, 0.2])
    right = write_video(tmp_path / "r.mkv", images[:2] + images[3:], times=[0.002, 0.042, 0.122, 0.162, 0.202])
    result = cli("stream", left, right, "-o", tmp_path / "out", *BICUBIC, "--json")
    assert (result.json["frames"], result.json["unpaired"]) == (5, 1) and result.json["skew_ms_max"] == pytest.approx(2)
    views = [making.load(tmp_path / "out" / eye / "000003.png").astype(int) for eye in ("left", "right")]
    assert np.abs(views[0] - views[1]).max() <= 2


def test_bad_videos_are_refused_and_leave_nothing(cli, tmp_path):
    images = [making.noise_pair(64, 32, i).left for i in range(30)]
    for name, options in {"plain.mp4": {}, "front.mp4": {"movflags": "faststart"}, "whole.mkv": {}}.items():
        data = write_video(tmp_path / name, images, **options).read_bytes()
        (tmp_path / f"cut-{name}").write_bytes(data[: len(data) * 2 // 3 if name == "plain.mp4" else 2000])
    write_video(tmp_path / "odd.mp4", [image[:, 1:] for image in images])
    (tmp_path / "text.mp4").write_text("not a video")
    before, out = files_in(tmp_path), tmp_path / "out.mp4"
    for name in ("cut-plain.mp4", "cut-front.mp4", "cut-whole.mkv", "text.mp4"):
        cli("stream", tmp_path / name, "-o", out, *BICUBIC).refused(name, "cut short")
    cli("stream", tmp_path / "none.mp4", "-o", out, *BICUBIC).refused("does not exist")
    cli("stream", tmp_path / "odd.mp4", "-o", out, *BICUBIC).refused("two equal views")
    cli("stream", tmp_path / "plain.mp4", tmp_path / "odd.mp4", "-o", out, *BICUBIC).refused("64x32", "63x32")
    cli("stream", tmp_path / "plain.mp4", "-o", tmp_path / "plain.mp4", *BICUBIC).refused("also an input")
    cli("stream", tmp_path / "plain.mp4", "-o", tmp_path / "out.gif", *BICUBIC).refused(".mp4")
    assert files_in(tmp_path) == before


def write_tracks(path, tracks, start=0):
    """A video with a track of each list of images, at 10 fps."""
    with av.open(str(path), "w") as container:
        sizes = ({"height": images[0].shape[0], "width": images[0].shape[1]} for images in tracks)
        streams = [container.add_stream("libx264", rate=10, **size) for size in sizes]
        for stream, images in zip(streams, tracks, strict=True):
            for i, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts = round(start * 10) + i
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def levels(path):
    return np.array(read_video(path)[0], int)[:, 0, [0, -1], 0]


def test_two_tracks_are_two_eyes(cli, tmp_path):
    left, right = np.ascontiguousarray(np.split(np.array(counting_images(6)), 2, axis=2))
    small, out = [image[:8].copy() for image in left], tmp_path / "out.mp4"
    result = cli("upscale", write_tracks(tmp_path / "in.mkv", [left, small, right]), "-o", out, *BICUBIC)
    assert np.abs(levels(out) - [[8 * i, 8 * i + 100] for i in range(6)]).max() <= 3 and "1 more video" in result.err
    assert [pair.right.mean() for _, pair in Footage(tmp_path / "in.mkv")] == pytest.approx([100, 140], abs=3)
    cli("upscale", write_tracks(tmp_path / "three.mkv", [left] * 3), "-o", out, *BICUBIC).refused("3 video tracks")


@pytest.mark.parametrize(
    ("names", "start"), [(("l.mp4", "r.ts"), 0.4), (("l.ts", "r.ts"), 60), (("l.mkv", "r.mkv"), 5)]
)
def test_videos_of_two_clocks_begin_together(cli, tmp_path, names, start):
    left = write_tracks(tmp_path / names[0], [counting_images(8)])
    right = write_tracks(tmp_path / names[1], [counting_images(8)], start)
    assert cli("upscale", left, right, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    assert np.abs(levels(tmp_path / "out.mp4") - [[8 * i, 8 * i + 100] for i in range(8)]).max() <= 3


def test_videos_of_one_recorder_keep_its_clock(cli, tmp_path):
    left = write_tracks(tmp_path / "l.mkv", [counting_images(8)])
    right = write_tracks(tmp_path / "r.mkv", [counting_images(8)[3:]], 0.3)
    assert "0.300 s apart" in cli("upscale", left, right, "-o", tmp_path / "out.mp4", *BICUBIC).err
    assert np.abs(levels(tmp_path / "out.mp4") - [[8 * i, 8 * i + 100] for i in range(3, 8)]).max() <= 3


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("audio", [False, True])
def test_an_output_starts_at_zero_with_its_audio_in_step(cli, tmp_path, suffix, audio):
    def starts(path):
        with av.open(str(path)) as container:
            packets = [packet for packet in container.demux() if packet.size]
            times = ([one.pts * one.time_base for one in packets if one.stream is track] for track in container.streams)
            return [float(min(track)) for track in times], container.duration

    source = write_video(tmp_path / "in.ts", counting_images(6), rate=10, audio=audio, output_ts_offset="3600")
    assert cli("upscale", source, "-o", tmp_path / f"out{suffix}", *BICUBIC).code == 0
    (before, _), (after, length) = starts(source), starts(tmp_path / f"out{suffix}")
    assert min(before) > 3599 and after == pytest.approx(np.subtract(before, min(before)), abs=2e-3)
    assert length / av.time_base == pytest.approx(0.6, abs=0.11)


def test_a_tracks_language_is_kept_and_what_is_not_is_named(cli, tmp_path):
    source = write_video(tmp_path / "plain.mkv", counting_images(3), audio=True)
    with av.open(str(source)) as plain, av.open(str(tmp_path / "in.mkv"), "w") as container:
        streams = [container.add_stream_from_template(stream) for stream in plain.streams]
        streams[1].metadata["language"] = "fra"
        container.set_chapters([{"id": 1, "start": 0, "end": 1, "time_base": Fraction(1, 10), "metadata": {}}])
        for packet in filter(lambda packet: packet.size, plain.demux()):
            packet.stream = streams[packet.stream_index]
            container.mux(packet)
    assert "chapters of" in cli("upscale", tmp_path / "in.mkv", "-o", tmp_path / "out.mkv", *BICUBIC).err
    with av.open(str(tmp_path / "out.mkv")) as container:
        assert container.streams.audio[0].language == "fra"

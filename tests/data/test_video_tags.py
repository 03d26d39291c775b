import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from diffssr.data.reader import open_recording
from tests.support.making import load
from tests.support.upscaling import BICUBIC

GREEN = (40, 200, 60)
# The red and blue shares of luma, by H.273's number.
WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}


def to_yuv(rgb, matrix, full_range=False):
    red, blue = WEIGHTS[matrix]
    luma = np.dot(rgb, [red, 1 - red - blue, blue])
    chroma = (rgb[2] - luma) / (1 - blue) / 2, (rgb[0] - luma) / (1 - red) / 2
    if full_range:
        return np.rint([luma, *(128 + part for part in chroma)])
    return np.rint([16 + luma * 219 / 255, *(128 + part * 224 / 255 for part in chroma)])


def write(path, frame, codec="libx264", form="yuv444p", options=None, metadata=None, **fields):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options, width=frame.width, height=frame.height, pix_fmt=form)
        stream.metadata.update(metadata or {})
        for name, value in fields.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    return path


def first_frame(path):
    with av.open(str(path)) as container:
        return next(container.decode(video=0)), container.streams.video[0].sample_aspect_ratio


@pytest.mark.parametrize(
    ("name", "codec", "form", "size", "matrix", "tag", "written"),
    [
        ("a.mp4", "libx264", "yuv420p10le", (64, 32), 9, 9, 9),
        ("a.mov", "prores_ks", "yuv422p10le", (64, 32), 1, 1, 1),  # tagged in the container alone
        ("a.mp4", "libx264", "yuv420p", (64, 720), 1, 2, 2),
        ("a.mp4", "libx264", "yuv420p", (1280, 32), 6, 2, 2),
        ("a.avi", "mpeg4", "yuv420p", (64, 720), 6, 2, 2),
        ("a.mp4", "libx264", "yuv420p", (64, 480), 6, 2, 6),  # which a player would take for HD once upscaled
    ],
)
def test_colours_are_those_that_a_player_shows(cli, tmp_path, name, codec, form, size, matrix, tag, written):
    planes = np.tile(to_yuv(GREEN, matrix)[:, None, None], (1, size[1], size[0])).astype(np.uint8)
    tags = dict.fromkeys(("colorspace", "color_primaries", "color_trc"), tag)
    source = write(tmp_path / name, av.VideoFrame.from_ndarray(planes, "yuv444p"), codec, form, **tags)
    for output in ("out.mp4", "out"):
        result = cli("upscale", source, "-o", tmp_path / output, *BICUBIC)
        assert result.code == 0 and ("10 bits" in result.err) == ("10" in form)
    assert np.abs(load(tmp_path / "out/left/000000.png")[8, 8] - np.array(GREEN)).max() <= 2
    frame, _ = first_frame(tmp_path / "out.mp4")
    assert (
        frame.colorspace == written
        and np.abs([bytes(plane)[0] for plane in frame.planes] - to_yuv(GREEN, matrix, full_range=True)).max() <= 2
    )


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)],
)
def test_every_turn_and_mirror_is_applied_with_the_pixels_shape(cli, tmp_path, a, b, c, d):
    image = np.zeros((32, 64, 3), np.uint8)
    image[:8, :8] = 255
    path = write(tmp_path / "a.mp4", av.VideoFrame.from_ndarray(image, "rgb24"), sample_aspect_ratio=Fraction(1, 2))
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *(entry << 16 for entry in (a, b, 0, c, d)))
    path.write_bytes(data)
    assert cli("upscale", path, "-o", tmp_path / "out.mp4", *BICUBIC).code == 0
    frame, aspect = first_frame(tmp_path / "out.mp4")
    # By ISO 14496-12, (x, y) is shown at (ax + cy, bx + dy). From the centre, the bright corner is (-1, -1).
    assert frame.to_ndarray(format="gray")[0 if b + d > 0 else -1, 0 if a + c > 0 else -1] > 200
    assert (frame.width, frame.height, aspect) == ((128, 64, Fraction(1, 2)) if a else (64, 128, 2))


@pytest.mark.parametrize(
    ("name", "tags", "axis", "step"),
    [
        ("a.mkv", {"metadata": {"stereo_mode": "left_right"}}, 1, 1),
        ("a.mkv", {"metadata": {"stereo_mode": "right_left"}}, 1, -1),
        ("a.mkv", {"metadata": {"stereo_mode": "bottom_top"}}, 0, -1),
        ("a.mp4", {"options": {"x264-params": "frame-packing=3"}}, 1, 1),
        ("a.mp4", {"options": {"x264-params": "frame-packing=4"}}, 0, 1),
    ],
)
def test_a_stereo_tag_is_obeyed_and_kept(cli, tmp_path, name, tags, axis, step):
    views = [np.full((32, 48, 3), level, np.uint8) for level in (50, 200)]
    source = write(tmp_path / name, av.VideoFrame.from_ndarray(np.concatenate(views[::step], axis), "rgb24"), **tags)
    for output in (tmp_path / "out.mkv", tmp_path / "out.mp4"):
        assert cli("upscale", source, "-o", output, *BICUBIC).code == 0
        frame, aspect = first_frame(output)
        left, right = np.split(frame.to_ndarray(format="rgb24"), 2, axis)
        assert left.shape == (64, 96, 3) and (left.mean(), right.mean()) == pytest.approx((50, 200), abs=3)
        assert struct.unpack_from("2i", bytes(frame.side_data["STEREO3D"])) == (2 - axis, 0) and aspect in (None, 1)
    with av.open(str(tmp_path / "out.mkv")) as container:
        assert container.streams.video[0].metadata["stereo_mode"] == ("top_bottom", "left_right")[axis]
    assert b"frame-packing" in output.read_bytes() and b"frame-packing" not in (tmp_path / "out.mkv").read_bytes()


def test_an_st3d_box_holds_though_a_vexu_box_follows_it(cli, tmp_path):
    views = [np.full((32, 48, 3), level, np.uint8) for level in (50, 200)]
    path = write(tmp_path / "a.mp4", av.VideoFrame.from_ndarray(np.vstack(views), "rgb24"))
    data, extra = bytearray(path.read_bytes()), box(b"st3d", b"\0\0\0\0\1")
    extra += box(b"vexu", box(b"eyes", box(b"stri", b"\0\0\0\0\3")))
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        (size,) = struct.unpack_from(">I", data, place := data.rindex(kind) - 4)
        struct.pack_into(">I", data, place, size + len(extra))
    path.write_bytes(data[: place + size] + extra + data[place + size :])
    assert "warning" not in cli("upscale", path, "-o", tmp_path / "out", *BICUBIC).err
    assert load(tmp_path / "out/right/000000.png").mean() == pytest.approx(200, abs=3)


def box(kind, content):
    return struct.pack(">I", 8 + len(content)) + kind + content


def test_interleaved_views_are_refused(cli, tmp_path):
    frame, out = av.VideoFrame.from_ndarray(np.zeros((32, 64, 3), np.uint8), "rgb24"), tmp_path / "out.mp4"
    rows = write(tmp_path / "rows.mkv", frame, metadata={"stereo_mode": "row_interleaved_lr"})
    cli("upscale", rows, "-o", out, *BICUBIC).refused("alternate rows")
    colours = write(tmp_path / "colours.mkv", frame, metadata={"stereo_mode": "anaglyph_cyan_red"})
    cli("upscale", colours, "-o", out, *BICUBIC).refused("anaglyph")


def test_interlaced_video_comes_out_whole_and_not_combed(tmp_path):
    with av.open(str(tmp_path / "fields.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"flags": "+ildct", "crf": "4"})
        stream.width, stream.height = 128, 32
        for i in range(4):
            image = np.zeros((32, 128, 3), np.uint8)
            for field in (0, 1):  # a bar that moves between the fields
                image[field::2, 8 * (2 * i + field) :][:, :8] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    pairs = list(open_recording(tmp_path / "fields.mp4"))
    assert [timed.stamps[0] for timed in pairs] == [i * 40_000_000 for i in range(4)]
    assert max(np.abs(np.diff(timed.pair.left.astype(int), axis=0)).mean() for timed in pairs) < 8  # 64 if combed

import struct

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from diffssr import Capture, read_pair
from diffssr.data.reader import open_recording
from tests.support import bags
from tests.support.making import load
from tests.support.upscaling import BICUBIC, warnings_in

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP.T, RAMP // 2])


def deep(view, bits):
    return np.rint(view * ((2**bits - 1) / 255)).astype(np.uint16)


def write(path, view):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), view if view.ndim == 2 else view[..., ::-1])
    return path


def write_video(path, frames):
    form = "gray16le" if frames[0].ndim == 2 else "rgb48le"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", rate=30)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], form.replace("le", "be")
        for frame in [*(av.VideoFrame.from_ndarray(frame, form) for frame in frames), None]:
            container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("view", [RAMP, COLOURS], ids=["grey", "colour"])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm", ".mov"])
def test_both_eyes_get_the_fewest_bits_that_hold_the_brighter(tmp_path, caplog, suffix, view, bits):
    both = deep(np.hstack([view // 8, view]), bits)
    path = tmp_path / f"a{suffix}"
    (timed,) = open_recording(write_video(path, [both]) if suffix == ".mov" else write(path, both))
    assert np.array_equal(timed.pair.views, [view // 8, view])
    assert [f"as {bits} bits" in warning for warning in warnings_in(caplog)] == [True]


def test_the_depth_widens_rather_than_clips_and_never_narrows(tmp_path, caplog):
    frames = [deep(RAMP, bits) for bits in (10, 10, 10, 10, 10, 12, 10)]
    peaks = [timed.pair.right.max() for timed in open_recording(write_video(tmp_path / "a.mov", frames))]
    assert peaks == [255] * 6 + [64] and ["as 12 bits" in warning for warning in warnings_in(caplog)] == [False, True]


def test_a_folder_that_starts_dark_has_one_depth_in_every_shard(cli, tmp_path):
    for i, view in enumerate([RAMP // 16, RAMP // 16, RAMP]):
        write(tmp_path / f"in/{i}.png", deep(view, 12))
    arguments = ("upscale", tmp_path / "in", "--joined", "-o", tmp_path / "out", *BICUBIC, "--json")
    assert cli(*arguments, "--shard", "0/3").err.count("as 12 bits") == 1
    assert load(tmp_path / "out/left/0.png").max() == pytest.approx(15, abs=1)
    assert cli(*arguments, "--bit-depth", 14).json["pairs"] == 3
    assert load(tmp_path / "out/right/2.png").max() == pytest.approx(64, abs=2)


def test_a_given_depth_clips_aloud_and_is_refused_for_8_bits(cli, tmp_path, caplog):
    (timed,) = open_recording(write(tmp_path / "a.png", deep(RAMP, 12)), capture=Capture(bit_depth=10))
    assert timed.pair.left[4:].min() == 255 and "clipped" in caplog.text
    cli("stream", write(tmp_path / "b.png", RAMP), "--bit-depth", 12, *BICUBIC).refused("--bit-depth", "b.png")


def test_a_stated_depth_holds_for_a_dark_picture(tmp_path):
    dark = deep(RAMP // 16, 12)
    (tmp_path / "a.pgm").write_bytes(b"P5 16 16 4095\n" + dark.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "a.tif", dark, extratags=[(281, "H", 1, 4095)])
    (chunks := PngImagePlugin.PngInfo()).add(b"sBIT", bytes([12]))
    Image.fromarray(dark).save(tmp_path / "a.png", pnginfo=chunks)
    for name in ("a.pgm", "a.tif", "a.png"):
        assert np.array_equal(read_pair(tmp_path / name, tmp_path / name).views[0], RAMP // 16), name


def test_a_tiff_of_packed_12_bits_is_scaled_by_them(tmp_path):
    tags = [(256, 2), (257, 1), (258, 12), (262, 1), (273, 8), (279, 3)]
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags)
    (path := tmp_path / "a.tif").write_bytes(b"II*\0\x0c\0\0\0\xff\xf8\x00\0\x06\0" + entries + bytes(4))
    assert read_pair(path, path).left[0, :, 0].tolist() == [255, 128]


def test_16_bit_colour_is_turned_upright_on_both_pages(tmp_path):
    views = [COLOURS[:8], COLOURS[8:]]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for view in views:
            file.write(deep(np.rot90(view), 12), photometric="rgb", extratags=[(274, "H", 1, 6)])
    (timed,) = open_recording(tmp_path / "a.tif")
    assert np.array_equal(timed.pair.views, views)


@pytest.mark.parametrize(("flags", "peak", "words"), [((), 255, "as 14 bits"), (("--bit-depth", 16), 64, "")])
def test_a_bag_is_read_as_a_file_is(cli, tmp_path, flags, peak, words):
    image = bags.Messages().image
    views = {bags.LEFT: RAMP // 8, bags.RIGHT: RAMP}
    bag = bags.write(tmp_path / "a.mcap", [(k, image(deep(v, 14), bags.START, "mono16")) for k, v in views.items()])
    assert words in cli("stream", bag, "-o", tmp_path / "out", *BICUBIC, *flags).err
    peaks = [load(tmp_path / "out" / eye / "000000.png").max() for eye in ("left", "right")]
    assert peaks == pytest.approx([peak // 8, peak], abs=2)


@pytest.mark.parametrize("output", ["out", "out.mcap"])
def test_raw_output_is_refused_where_it_would_lose_bits(cli, tmp_path, output):
    image = bags.Messages().image(deep(RAMP, 12), bags.START, "mono16")
    with av.open(str(tmp_path / "ten.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=30, width=16, height=16, pix_fmt="yuv420p10le")
        for frame in (av.VideoFrame.from_ndarray(COLOURS, "rgb24"), None):
            container.mux(stream.encode(frame))
    for source in (
        bags.write(tmp_path / "a.mcap", [(bags.LEFT, image), (bags.RIGHT, image)]),
        write(tmp_path / "a.png", deep(RAMP, 12)),
        tmp_path / "ten.mkv",
    ):
        result = cli("stream", source, "--raw", "-o", tmp_path / output)
        assert result.code == 2 and "only 8 of the bits" in result.err and not (tmp_path / output).exists()

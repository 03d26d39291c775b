import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from diffssr import DiffssrError
from diffssr.data.images import read_stored
from diffssr.evaluation.metrics import psnr
from tests.support.making import load, save
from tests.support.upscaling import BICUBIC, bicubic, upscaled


@pytest.fixture
def pair(lr):
    return lr.crop(150, 80, 24, 16)


@pytest.mark.parametrize("suffix", [".PNG", ".tif", ".webp", ".bmp", ".ppm", ".JPEG"])
def test_every_format_and_name(pair, tmp_path, suffix):
    options = {".webp": {"lossless": True}, ".JPEG": {"quality": 100, "subsampling": 0}}.get(suffix, {})
    files = [save(tmp_path / f"图 '{i}' $&{suffix}", view, **options) for i, view in enumerate(pair.stacked())]
    assert psnr(np.stack(upscaled(tmp_path, *files)), bicubic(pair)) > (45 if suffix == ".JPEG" else 99)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("dimming", [1, 128])
def test_16_bits_match_their_8_bit_twin(pair, tmp_path, caplog, suffix, grey, dimming):
    twin = (pair.left[..., 1] if grey else pair.left) // dimming
    wide = tmp_path / f"wide{suffix.replace('.pnm', '.pgm' if grey else '.ppm')}"
    cv2.imwrite(str(wide), (twin if grey else twin[..., ::-1]).astype(np.uint16) * 257)
    left, right = upscaled(tmp_path, wide, save(tmp_path / "twin.png", twin))
    assert np.array_equal(left, right) and left.ndim == (2 if grey else 3)
    assert [record.message.count("wide.") for record in caplog.records if "16 bits" in record.message] == [1]


@pytest.mark.parametrize(
    ("mode", "kept"), [("L", "L"), ("1", "L"), ("LA", "LA"), ("RGBA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB")]
)
def test_grey_stays_grey_and_alpha_is_kept(pair, tmp_path, mode, kept):
    image = Image.fromarray(pair.left).convert(mode)
    if "A" in mode:
        image.putalpha(77)
    image.save(path := tmp_path / "in.tif")
    # A network sharpens a 1-bit dither past black, and clipping that brightens it.
    left, _ = upscaled(tmp_path, path, path, model="bicubic-x2" if mode == "1" else "rt-x2")
    assert Image.fromarray(left).mode == kept and ("A" not in mode or (left[..., -1] == 77).all())
    assert abs(left.mean() - np.mean(image.convert(kept))) < 8


def test_a_palettes_transparency_is_kept(tmp_path):
    Image.new("P", (4, 4), (200, 0, 0)).save(path := tmp_path / "in.png", transparency=0)
    assert not upscaled(tmp_path, path, path)[0][..., -1].any()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_exif_rotation_is_applied(pair, tmp_path, suffix, grey):
    exif, view = Image.Exif(), pair.left[..., 0] if grey else pair.left
    exif[0x0112] = 6
    turned = save(tmp_path / f"turned{suffix}", np.rot90(view), exif=exif)
    assert np.array_equal(*upscaled(tmp_path, turned, save(tmp_path / "upright.png", view)))


def test_an_exif_tag_of_the_wrong_type_does_no_harm(pair, tmp_path):
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    path = save(tmp_path / "odd.jpg", np.rot90(pair.left), exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert upscaled(tmp_path, path, path)[0].shape == (32, 48, 3)


def test_16_bit_planes_are_refused(cli, tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", np.ones((3, 8, 8), np.uint16), photometric="rgb", planarconfig=2)
    cli("upscale", path, "-o", tmp_path / "out", *BICUBIC).refused("separate planes")


def test_an_mpo_holds_both_views(pair, tmp_path):
    left, right = map(Image.fromarray, pair.stacked())
    left.save(tmp_path / "shot.MPO", "MPO", save_all=True, append_images=[right], quality=100, subsampling=0)
    assert psnr(np.stack(upscaled(tmp_path, tmp_path / "shot.MPO")), bicubic(pair)) > 30


def jps_segment(arrangement, left_first):
    return b"\xff\xe3\x00\x10_JPSJPS_\x00\x04\x00" + bytes([4 * left_first, arrangement, 1])


@pytest.mark.parametrize(
    ("name", "segment", "axis", "step"),
    [
        ("a.jps", b"", 1, -1),
        ("a.PNS", b"", 1, -1),
        ("a.jps", jps_segment(2, True), 1, 1),
        ("a.jpg", jps_segment(2, False), 1, -1),
        ("a.jps", jps_segment(3, False), 0, -1),
    ],
)
def test_a_stereo_photograph_is_read_as_it_says(cli, pair, tmp_path, name, segment, axis, step):
    options = {"format": "PNG" if "PNS" in name else "JPEG", "quality": 100, "subsampling": 0, "extra": segment}
    path = save(tmp_path / "in" / name, np.concatenate(pair.stacked()[::step], axis), **options)
    # A flag that repeats the file does not undo it.
    for flags in ({}, {"swap": step < 0, "top_bottom": axis == 0}):
        assert psnr(np.stack(upscaled(tmp_path, path, **flags)), bicubic(pair)) > 45
    for command, *arguments, output, left in (
        ("upscale", path.parent, "--joined", "batch", "left/a.png"),
        ("stream", path, "frames", "left/000000.png"),
    ):
        assert cli(command, *arguments, "-o", tmp_path / output, *BICUBIC).code == 0
        assert psnr(load(tmp_path / output / left), bicubic(pair)[0]) > 45
    assert cli("upscale", path, "-o", tmp_path / "big.png", *BICUBIC).code == 0
    assert psnr(load(tmp_path / "big.png"), np.concatenate(bicubic(pair), axis)) > 45


def test_an_anaglyph_is_refused(cli, pair, tmp_path):
    path = save(tmp_path / "a.jps", pair.left, format="JPEG", extra=jps_segment(4, False))
    cli("upscale", path, "-o", tmp_path / "out", *BICUBIC).refused("anaglyph")


def test_two_pages_are_two_eyes_and_a_thumbnail_is_none(cli, pair, tmp_path):
    def pages(*views):
        first, *rest = map(Image.fromarray, views)
        first.save(tmp_path / "in.tif", save_all=True, append_images=rest)
        return tmp_path / "in.tif"

    thumbnail = pair.left[::4, ::4]
    assert np.array_equal(upscaled(tmp_path, pages(pair.left, thumbnail, pair.right)), bicubic(pair))
    assert np.array_equal(upscaled(tmp_path, pages(np.hstack(pair.stacked()), thumbnail)), bicubic(pair))
    cli("upscale", pages(*[pair.left] * 3), "-o", tmp_path / "out", *BICUBIC).refused("more than two pictures")


def test_a_picture_of_another_format_is_named(cli, pair, tmp_path):
    save(tmp_path / "in/a.png", pair.left)
    (other := tmp_path / "in/b.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "b.HEIC" in cli("upscale", tmp_path / "in", "--joined", "-o", tmp_path / "out", *BICUBIC).err
    cli("upscale", other, "-o", tmp_path / "out", *BICUBIC).refused("not PNG")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", [".tif", ".mpo", ".png"])
def test_a_damaged_file_of_two_pictures_is_read_or_refused_by_name(tmp_path, suffix):
    rng, image, refusals = np.random.default_rng(0), Image.new("RGB", (4, 2)), []
    image.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=[image])
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(150):
        data = whole.copy()
        data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        path.write_bytes(data)
        try:
            read_stored([path])
        except DiffssrError as error:
            refusals.append(str(error))
    assert refusals and all(path.name in refusal for refusal in refusals)

import errno
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from diffssr import StereoPair, load_runner, upscale_files
from diffssr.evaluation.metrics import psnr
from tests.support import making
from tests.support.making import files_in, load, save

BICUBIC = ("--model", "bicubic-x2")


@pytest.fixture
def pair(lr):
    return lr.crop(150, 80, 24, 16)


def upscaled(tmp_path, *inputs, **options):
    upscale_files(*inputs, output=tmp_path / "out", **{"model": "bicubic-x2"} | options)
    return load(tmp_path / "out/left.png"), load(tmp_path / "out/right.png")


def bicubic(pair):
    return load_runner("bicubic-x2")(pair).stacked()


@pytest.mark.parametrize("model", ["rt-x2", "graph", "bundle"])
def test_each_view_keeps_its_side_and_its_colour(cli, request, tmp_path, model):
    views = np.zeros((2, 9, 13, 3), np.uint8)
    views[0, ..., 0] = views[1, ..., 2] = 200
    model = model if model == "rt-x2" else request.getfixturevalue(model)
    result = cli(
        "upscale", *making.save_pair(tmp_path, StereoPair(*views)), "-o", tmp_path / "out", "--model", model, "--json"
    )
    assert result.json["backend"].startswith(("pytorch", "onnxruntime", "tensorrt"))
    output = np.stack([load(tmp_path / "out" / name) for name in ("left.png", "right.png")])
    assert output.shape == (2, 18, 26, 3) and np.abs(output.mean((1, 2)) - views.mean((1, 2))).max() < 3


def test_the_network_receives_red_for_red(pair, tmp_path):
    expected = load_runner("rt-x2")(pair)
    assert np.array_equal(upscaled(tmp_path, *making.save_pair(tmp_path, pair), model="rt-x2"), expected.stacked())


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
    assert [record.message.count("wide") for record in caplog.records if "16 bits" in record.message] == [1]


@pytest.mark.parametrize(
    ("mode", "kept"), [("L", "L"), ("1", "L"), ("LA", "LA"), ("RGBA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB")]
)
def test_grey_stays_grey_and_alpha_is_kept(pair, tmp_path, mode, kept):
    image = Image.fromarray(pair.left).convert(mode)
    if "A" in mode:
        image.putalpha(77)
    image.save(path := tmp_path / "in.tif")
    left, _ = upscaled(tmp_path, path, path, model="rt-x2")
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


@pytest.mark.parametrize("top_bottom", [False, True])
def test_one_picture_of_both_views(pair, tmp_path, top_bottom):
    axis = 0 if top_bottom else 1
    crossed = save(tmp_path / "both.png", np.concatenate(pair.stacked()[::-1], axis))
    assert np.array_equal(upscaled(tmp_path, crossed, top_bottom=top_bottom, swap=True), bicubic(pair))
    upscale_files(crossed, output=tmp_path / "one.tif", model="bicubic-x2", top_bottom=top_bottom, swap=True)
    assert np.array_equal(load(tmp_path / "one.tif"), np.concatenate(bicubic(pair), axis))


def test_one_pixel(tmp_path):
    left, _ = upscaled(tmp_path, *making.save_pair(tmp_path, making.noise_pair(1, 1)), model="rt-x2")
    assert left.shape == (2, 2, 3)


def test_bad_images_are_named_and_leave_nothing(cli, pair, tmp_path):
    good, _ = making.save_pair(tmp_path, pair)
    save(tmp_path / "odd.png", pair.right[:, 1:])
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:200])
    for name, side in (("large.png", 12_000), ("vast.png", 100_000)):
        header = b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0)
        (tmp_path / name).write_bytes(
            good.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + good.read_bytes()[33:]
        )
    before = files_in(tmp_path)
    causes = {
        "odd.png": "23x16",
        "cut.png": "Cannot read",
        "none.png": "does not exist",
        "large.png": "limit",
        "vast.png": "limit",
    }
    for name, cause in causes.items():
        cli("upscale", good, tmp_path / name, "-o", tmp_path / "out", *BICUBIC).refused(name, cause)
    cli("upscale", tmp_path / "odd.png", "-o", tmp_path / "out", *BICUBIC).refused("odd.png", "two equal views")
    cli("upscale", good, good, "-o", good, *BICUBIC).refused("also an input")
    cli("upscale", good, good, "-o", good / "below", *BICUBIC).refused("Cannot write")
    for name in ("out.mp4", "out.gif", "out.mpo"):
        cli("upscale", good, good, "-o", tmp_path / name, *BICUBIC).refused(name, "Name a folder")
    assert files_in(tmp_path) == before
    wide = save(tmp_path / "wide.png", np.zeros((1, 8200, 3), np.uint8))
    cli("upscale", wide, "-o", tmp_path / "out.webp", *BICUBIC).refused("Write a .png")


def test_a_full_disk_leaves_the_earlier_pair_whole(cli, pair, tmp_path, monkeypatch):
    files = making.save_pair(tmp_path, pair)
    earlier, real_save, saves = upscaled(tmp_path, *files), Image.Image.save, []

    def filling(image, path, **options):
        real_save(image, path, **options)
        saves.append(path)
        if len(saves) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", filling)
    cli("upscale", *files[::-1], "-o", tmp_path / "out", *BICUBIC).refused("No space left")
    assert files_in(tmp_path / "out") == ["left.png", "right.png"]
    assert np.array_equal(load(tmp_path / "out/left.png"), earlier[0])


def test_a_batch_goes_on_past_bad_files_and_resumes(cli, tmp_path):
    folder, out = making.write_pairs(tmp_path / "in", 5, width=16, height=8), tmp_path / "out"
    whole = (folder / "left/1.png").read_bytes()
    (folder / "left/1.png").write_bytes(whole[:60])
    (folder / "right/4.png").unlink()
    first = cli("upscale", folder, "-o", out, *BICUBIC, "--json")
    assert (first.code, first.json["pairs"]) == (2, 3)
    assert "4.png has no other view" in first.json["failed"][0] and "1.png" in first.json["failed"][1]

    (folder / "left/1.png").write_bytes(whole)
    (folder / "left/4.png").unlink()
    (out / "right/2.png").unlink()
    second = cli("upscale", folder, "-o", out, *BICUBIC, "--json")
    assert (second.code, second.json["pairs"], second.json["skipped"]) == (0, 2, 2)
    assert cli("upscale", folder, "-o", out, "--model", "bicubic-x4", "--json").json["pairs"] == 4
    cli("upscale", folder, "-o", folder, *BICUBIC).refused("mix with the inputs")


def test_a_batch_never_writes_over_what_its_links_point_at(cli, tmp_path):
    originals = making.write_pairs(tmp_path / "originals", 1, width=16, height=8)
    for eye in ("left", "right"):
        (tmp_path / "chosen" / eye).mkdir(parents=True)
        (tmp_path / "chosen" / eye / "0.png").symlink_to(originals / eye / "0.png")
    cli("upscale", tmp_path / "chosen", "-o", originals, *BICUBIC).refused("also an input")
    cli("upscale", originals, "-o", tmp_path / "out.mp4", *BICUBIC).refused("diffssr stream")


def test_shards_cover_a_folder_once(cli, tmp_path):
    for i in range(5):
        save(tmp_path / f"in/{i}.png", making.noise_pair(8, 4, i).left)
    arguments = ("upscale", tmp_path / "in", "-o", tmp_path / "out", "--joined", *BICUBIC, "--json", "--shard")
    results = [cli(*arguments, f"{i}/3").json for i in range(3)]
    assert [(r["pairs"], r["skipped"]) for r in results] == [(2, 0), (2, 0), (1, 0)] and len(
        files_in(tmp_path / "out")
    ) == 10
    cli(*arguments, "3/3").refused("0 to n-1")

import errno
import hashlib
import struct
import zlib

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image, PngImagePlugin

from diffssr import DiffssrError, Rectifier, StereoPair, load_runner, upscale_files
from diffssr.evaluation.metrics import psnr
from diffssr.model import checkpoint
from diffssr.model.presets import PRESETS
from tests.support import bags, making, rigs
from tests.support.making import files_in, load, save
from tests.support.upscaling import BICUBIC, bicubic, upscaled


@pytest.fixture
def pair(lr):
    return lr.crop(150, 80, 24, 16)


@pytest.mark.parametrize("model", ["rt-x2", "graph"])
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
        for command in ("upscale", "stream"):
            cli(command, good, tmp_path / name, "-o", tmp_path / "out", *BICUBIC).refused(name, cause)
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


@pytest.mark.parametrize("harm", [lambda data: data[:-20], lambda data: data[:-60] + bytes(20) + data[-40:]])
def test_resuming_redoes_an_output_that_is_not_whole(tmp_path, harm):
    folder, out = making.write_pairs(tmp_path / "in", 2, width=16, height=8), tmp_path / "out"
    upscale_files(folder, output=out, model="bicubic-x2")
    (out / "right/1.png").write_bytes(harm(whole := (out / "right/1.png").read_bytes()))
    again = upscale_files(folder, output=out, model="bicubic-x2")
    assert (again.pairs, again.skipped) == (1, 1) and (out / "right/1.png").read_bytes() == whole


def test_a_batch_of_the_first_release_resumes(tmp_path):
    files = making.save_pair(tmp_path / "made", making.noise_pair(4, 4))
    settings = "('bicubic-x2', Layout(top_bottom=False, swap=False), None, None, 96)"
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    (notes := PngImagePlugin.PngInfo()).add_text(
        "diffssr", hashlib.sha256(repr((settings, hashes)).encode()).hexdigest()
    )
    for eye in ("left", "right"):
        save(tmp_path / "out" / eye / "pair.png", np.zeros((8, 8), np.uint8), pnginfo=notes)
    assert upscale_files(tmp_path / "made", output=tmp_path / "out", model="bicubic-x2").skipped == 1


def tilted_rig(degrees=3.0):
    lens = [[80, 0, 48], [0, 80, 32], [0, 0, 1]], np.zeros(5)
    return Rectifier.from_matrices(*lens, *lens, cv2.Rodrigues(np.radians([degrees, 0, 0]))[0], [-0.1, 0, 0])


def test_a_rig_and_a_region_apply_to_alpha_and_camera_info(tmp_path):
    views = np.zeros((64, 96, 4), np.uint8)
    views[20:40, 30:60] = 255
    path, roi = save(tmp_path / "in.png", views), (16, 8, 64, 48)
    left, right = upscaled(tmp_path, path, path, rig=tilted_rig(), roi=roi)
    expected = load_runner("bicubic-x2", rig=tilted_rig(), roi=roi)(StereoPair(views[..., 0], views[..., 0]))
    assert np.array_equal([left[..., :3], right[..., :3]], expected.stacked()) and psnr(left, right) < 15
    assert min(psnr(view[..., 3], view[..., 0]) for view in (left, right)) > 30
    info = yaml.safe_load((tmp_path / "out/right.yaml").read_text())
    projection = info["projection_matrix"]["data"]
    assert (info["image_width"], -projection[3] / projection[0]) == (128, pytest.approx(0.1))


def test_resuming_redoes_what_another_rig_or_region_made(tmp_path):
    folder = making.write_pairs(tmp_path / "in", 1, width=96, height=64)
    rig = {"rig": tilted_rig()}
    changes = [{}, {"roi": "0,0,32,32"}, {"roi": "8,0,32,32"}, rig, rig | {"rectify": "before"}]
    for options in [*changes, rig | {"baseline_mm": 60}, {"rig": tilted_rig(2)}]:
        runs = [upscale_files(folder, output=tmp_path / "out", model="bicubic-x2", **options) for _ in range(2)]
        assert [run.pairs for run in runs] == [1, 0], options


def test_resuming_writes_camera_info_again(tmp_path):
    folder, out = making.write_pairs(tmp_path / "in", 1, width=96, height=64), tmp_path / "out"
    options = {"output": out, "model": "bicubic-x2", "rig": tilted_rig(), "roi": "8,0,32,32"}
    upscale_files(folder, **options)
    written = (out / "right.yaml").read_text()
    (out / "right.yaml").unlink()
    assert upscale_files(folder, **options).skipped == 1 and (out / "right.yaml").read_text() == written


@pytest.mark.parametrize("command", ["upscale", "stream"])
def test_pairs_that_camera_info_does_not_describe_are_named(cli, tmp_path, command):
    rig = rigs.write(tmp_path, rigs.texts()["opencv"])[0]
    for eye in ("left", "right"):
        (tmp_path / "in" / eye).mkdir(parents=True)
        for name, width in (("a", 672), ("b", 640)):
            save(tmp_path / "in" / eye / f"{name}.png", np.zeros((376, width, 3), np.uint8))
    result = cli(command, tmp_path / "in", "-o", tmp_path / "out", "--rig", rig, "-m", "bicubic-x2")
    assert result.code == 0 and result.err.count("is for the first pair") == 1
    assert yaml.safe_load((tmp_path / "out/left.yaml").read_text())["image_width"] == 1344


def test_a_region_applies_to_a_video(cli, tmp_path):
    video = making.write_video(tmp_path / "in.mp4", making.counting_images(2))
    assert cli("upscale", video, "-o", tmp_path / "out.mp4", "--roi", "4,4,16,8", *BICUBIC).code == 0
    assert making.read_video(tmp_path / "out.mp4")[0][0].shape == (16, 64, 3)


def test_a_bag_gives_a_bag_of_the_chosen_topics_with_its_stamps_and_its_imu(cli, tmp_path):
    made, front = bags.Messages(), ("/front/left/image_raw", "/front/right/image_raw")
    pairs = [making.noise_pair(32, 24, i) for i in range(3)]
    messages = [*made.camera(pairs, front), *made.camera(pairs[::-1]), ("/imu", made.imu(bags.START))]
    bag = bags.write(tmp_path / "in.mcap", sorted(messages, key=lambda m: bags.stamp(m[1])))
    arguments = ("upscale", bag, "-o", tmp_path / "out.mcap", *BICUBIC)
    cli(*arguments).refused("--topics", *front)
    assert cli(*arguments, "--topics", *front, "--keep-topics", "--json").json["pairs"] == 3
    found = bags.read(tmp_path / "out.mcap")
    right = [message for message, _ in found["/diffssr/right/image_rect"]]
    assert [*map(bags.stamp, right)] == [bags.START + i * bags.STEP for i in range(3)] and len(found["/imu"]) == 1
    assert psnr(bags.pixels(right[0]), bicubic(pairs[0])[1]) > 30


def test_a_noise_level_reaches_the_model(pair, tmp_path):
    files = making.save_pair(tmp_path, pair)
    network = making.active_network(PRESETS["cam-x2"])
    network.get_parameter("noise_shift").fill_(0.1)
    checkpoint.save(model := tmp_path / "cam.safetensors", network)
    results = [upscaled(tmp_path, *files, model=model, denoise=sigma) for sigma in (0, 15)]
    assert np.array_equal(results[1], load_runner(model, denoise=15)(pair).stacked())
    assert not np.array_equal(*results)


def test_a_batch_is_redone_when_the_users_network_changes(cli, tmp_path):
    folder, counts = making.write_pairs(tmp_path / "in", 1, width=16, height=8), []
    for name, mode in enumerate(("nearest", "nearest", "bilinear")):
        (net := tmp_path / f"{name}/net.py").parent.mkdir()
        net.write_text(f"import torch\ndef make(): return torch.nn.Upsample(scale_factor=2, mode='{mode}')")
        counts.append(cli("upscale", folder, "-o", tmp_path / "out", "-m", f"{net}:make", "--json").json["pairs"])
    assert counts == [1, 0, 1]


def test_a_module_serves_as_the_model(pair, tmp_path):
    import torch

    left, _ = upscaled(tmp_path, *making.save_pair(tmp_path, pair), model=torch.nn.Upsample(scale_factor=3))
    assert np.array_equal(left[::3, ::3], pair.left)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("in.mp4", ["--joined"]),
        ("in.mp4", ["--shard", "1/2"]),
        ("in.mp4", ["--max-skew", 5]),
        ("in.mp4", ["--topics", "/a", "/b"]),
        ("in/left/0.png", ["--joined"]),
        ("in/left/0.png", ["--max-skew", 5]),
        ("in/left/0.png", ["--baseline", 60]),
        ("in/left/0.png", ["--rectify", "before"]),
        ("in", ["--top-bottom"]),
        ("in", ["--keep-topics"]),
        ("in", ["--max-skew", 5]),
        ("in", ["--denoise", 5]),
    ],
)
def test_a_flag_that_does_not_apply_is_refused(cli, tmp_path, source, flags):
    making.write_pairs(tmp_path / "in", 1, width=16, height=8)
    making.write_video(tmp_path / "in.mp4", making.counting_images(1))
    cli("upscale", tmp_path / source, "-o", tmp_path / "out", *flags, *BICUBIC).refused(flags[0])
    assert not (tmp_path / "out").exists()


def test_a_videos_bad_output_is_refused_before_the_model_is_built(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("diffssr.live.upscaler.open_runner", lambda *_, **__: pytest.fail("the model was opened"))
    video = making.write_video(tmp_path / "in.mp4", [np.zeros((16, 32, 3), np.uint8)])
    cli("upscale", video, "-o", making.write_pairs(tmp_path / "used", 1, width=16, height=16)).refused("not empty")


def test_a_pair_that_the_rig_does_not_fit_is_left_out_and_the_rest_are_done(cli, tmp_path):
    rig = rigs.write(tmp_path, rigs.texts()["ros"])
    size = yaml.safe_load(rig[0].read_text())
    for i, shape in enumerate([(50, 70), *[(size["image_height"], size["image_width"])] * 2]):
        making.save_pair(tmp_path / f"in/{i}", StereoPair(*np.zeros((2, *shape), np.uint8)))
    arguments = (tmp_path / "in", *BICUBIC, "--rig", rig[0], "--rig", rig[1], "--json", "-o")
    batch = cli("upscale", *arguments, tmp_path / "batch")
    assert (batch.code, batch.json["pairs"]) == (2, 2) and ["70x50" in why for why in batch.json["failed"]] == [True]
    stream = cli("stream", *arguments, tmp_path / "stream")
    assert stream.json["frames"] == 2 and "Left out" in stream.err
    cli("upscale", tmp_path / "in/0", *arguments[1:], tmp_path / "none").refused("70x50", "rig")


@pytest.mark.parametrize(
    ("second", "is_allowed"),
    [
        ({"shard": "1/2"}, True),
        ({"shard": "0/2"}, False),
        ({"shard": "1/3"}, False),
        ({"shard": "1/2", "model": "bicubic-x4"}, False),
    ],
)
def test_only_the_shards_of_one_run_write_into_a_folder_at_once(tmp_path, monkeypatch, second, is_allowed):
    folder, out = making.write_pairs(tmp_path / "in", 2, width=16, height=8), tmp_path / "out"
    options, outcomes = {"output": out, "model": "bicubic-x2"}, []

    def while_the_first_runs(takes, *_):
        monkeypatch.undo()
        try:
            outcomes.append(upscale_files(folder, **options | second).pairs)
        except DiffssrError as error:
            outcomes.append("Another run is writing" in str(error) and "refused")
        return takes

    monkeypatch.setattr("diffssr.upscale.progress", while_the_first_runs)
    (out / ".writing-killed-0").parent.mkdir()
    (out / ".writing-killed-0").touch()
    upscale_files(folder, shard="0/2", **options)
    assert outcomes == [1 if is_allowed else "refused"] and len(files_in(out)) == (4 if is_allowed else 2)


def test_a_later_run_never_leaves_its_pictures_among_those_of_another(cli, tmp_path):
    first, second = (making.write_pairs(tmp_path / name, n, width=16, height=8) for name, n in (("a", 3), ("b", 2)))
    assert cli("upscale", first, "-o", tmp_path / "out", *BICUBIC).code == 0
    cli("upscale", second, "-o", tmp_path / "out", *BICUBIC).refused("another run", "2.png")
    for eye in ("left", "right"):
        (first / eye / "2.png").unlink()
    assert cli("upscale", first, "-o", tmp_path / "out", *BICUBIC, "--json").json["skipped"] == 2

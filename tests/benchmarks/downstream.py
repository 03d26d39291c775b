"""What users do with the frames: match them, read tags, fit corners, and look at them.

python -m tests.benchmarks.downstream DATA [MODEL ...]

DATA holds test/Middlebury, test/KITTI2012, rigs/euroc and rigs/opencv. The models are x2 ones. The first table is of a
simulated camera, which has a ground truth, and of EuRoC's checkerboard. The second is `eval --native` on real frames.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from diffssr import load_runner
from diffssr.comparison import compare_runners
from diffssr.core.pair import Size, StereoPair
from diffssr.data.disparity import disparity
from diffssr.data.footage import Footage
from diffssr.evaluation import measures, native
from diffssr.rig.rig import Rig
from tests.benchmarks.downstream_camera import SHEET, SimulatedCamera, tag_sheet

MODELS = "lite-x2", "cam-x2", "rt-x2"
REAL = {  # each camera's frames, and its rig files there
    "EuRoC": ("rigs/euroc", ["cam0/sensor.yaml", "cam1/sensor.yaml"]),
    "MYNT EYE": ("rigs/opencv", ["CameraParams.yml"]),
    "KITTI": ("test/KITTI2012", []),
}
CROP, BORDER = Size(640, 256), 16  # of each scene, in output pixels
TAG_SIDES, READ = range(7, 20), 0.9
BOARD = (6, 7)
MASKS = list(product((1, 1.5, 2.5), (1, 2, 4, 8)))  # an unsharp mask's sigma in output pixels, and its amount


def original(rig):
    """Each method takes a rig, and gives a function from raw pairs to rectified ones."""
    return partial(Rig.of(rig).rectify, interpolation=cv2.INTER_LANCZOS4)


def upscaled(model, rig):
    runner = load_runner(model, rig=rig)
    return lambda pair: runner.start(pair)()  # as a stream calls it


def sharpened(mask, rig):
    bicubic = upscaled("bicubic-x2", rig)
    return lambda pair: unsharp(bicubic(pair), *mask)


def unsharp(pair, sigma, amount):
    return StereoPair(
        *(cv2.addWeighted(v, 1 + amount, cv2.GaussianBlur(v, (0, 0), sigma), -amount, 0) for v in pair.stacked())
    )


def middle(pair):
    width, height = (min(have // 4 * 4, most) for have, most in zip(pair.size, CROP, strict=True))
    return pair.crop((pair.size.width - width) // 2, (pair.size.height - height) // 2, width, height)


def disparity_errors(method, scenes):
    """For each scene, SGBM's distance from SGBM on the scene itself, in output pixels. NaN where it finds no match."""
    errors = []
    for seed, scene in enumerate(scenes):
        camera, most = SimulatedCamera(Size(scene.size.width // 2, scene.size.height // 2)), scene.size.width / 4
        pair = method(camera.rig)(camera.shoot(scene, np.random.default_rng(seed)))
        zoom = scene.size.width / pair.size.width
        found = zoom * cv2.resize(disparity(pair, most / zoom), scene.size, interpolation=cv2.INTER_NEAREST)
        found, expected = (d[BORDER:-BORDER, BORDER:-BORDER] for d in (found, disparity(scene, most)))
        errors.append(np.abs(found - expected)[np.isfinite(expected)])
    return np.concatenate(errors)


def flicker(method, scene):
    camera, rng = SimulatedCamera(Size(scene.size.width // 2, scene.size.height // 2)), np.random.default_rng(0)
    run = method(camera.rig)
    return measures.flicker([run(camera.shoot(scene, rng)) for _ in range(5)])


def tag_shots(seed):
    camera, rng = SimulatedCamera(SHEET), np.random.default_rng(seed)
    sheets = [tag_sheet(side, rng) for side in TAG_SIDES]
    return camera.rig, [(camera.shoot(scene, rng), numbers) for scene, numbers in sheets]


def share_read(pair, numbers):
    return np.mean([len(numbers & found) for found in measures.tags(pair)]) / len(numbers)


def smallest_tag(method, rig, shots):
    """The side, in the camera's pixels, from which nine tags in ten are read. Infinite if there is none."""
    run = method(rig)
    shares = np.sort([share_read(run(pair), numbers) for pair, numbers in shots])  # sorting evens out luck
    return np.interp(READ, shares + 1e-9 * np.arange(len(shares)), TAG_SIDES, right=np.inf)


def tuned_mask():
    """The mask that reads the most tags, on other sheets than those that are scored."""
    rig, shots = tag_shots(seed=1)
    bicubic = upscaled("bicubic-x2", rig)
    pairs = [(bicubic(pair), numbers) for pair, numbers in shots[::2]]
    return max(MASKS, key=lambda mask: sum(share_read(unsharp(pair, *mask), numbers) for pair, numbers in pairs))


def board_residual(pairs, width):
    """How far the corners lie from the best homography, in the pixels of a camera of that width: an RMS."""
    squares, grid = [], np.float32(list(np.ndindex(BOARD[::-1])))

    def fitted(corners):
        return cv2.perspectiveTransform(grid[None], cv2.findHomography(grid, corners)[0])[0]

    for view in (view[..., 1].copy() for pair in pairs for view in pair.stacked()):
        zoom = view.shape[1] // width
        found, corners = cv2.findChessboardCorners(view, BOARD)
        assert found, "the checkerboard was not found"
        stop = cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_COUNT, 100, 1e-4
        # The detector puts a corner several pixels off now and then, so the search starts from a fit to them all.
        corners = cv2.cornerSubPix(view, fitted(corners), (4 * zoom,) * 2, (-1, -1), stop).reshape(-1, 2) / zoom
        squares.append(np.square(fitted(corners) - corners).sum(1))
    return np.sqrt(np.mean(squares))


def real_footage(data, camera):
    folder, files = REAL[camera]
    return Footage(data / folder, [data / folder / file for file in files])


def real_frames(method, footage):
    """The frames through a method that has already seen one of them, as on a stream that is under way."""
    run = method(footage.rig)
    raw = [pair for _, pair in footage.recorded(lambda i: i < 3)]
    return [run(pair) for pair in raw[-1:] + raw][1:]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def with_ground_truth(data, models):
    scenes = [middle(pair) for _, pair in Footage(data / "test/Middlebury")]
    euroc, mask = real_footage(data, "EuRoC"), tuned_mask()
    methods = {
        "The original pair": original,
        "Bicubic": partial(upscaled, "bicubic-x2"),
        "Bicubic, unsharp mask (sigma {}, amount {})".format(*mask): partial(sharpened, mask),
    } | {f"`{model}`": partial(upscaled, model) for model in models}
    errors = {name: disparity_errors(method, scenes) for name, method in methods.items()}
    matched = np.isfinite(sum(errors.values()))
    bicubic, tags = real_frames(methods["Bicubic"], euroc), tag_shots(seed=0)
    print_head(
        "Input",
        "Disparity error, px",
        "Over 1 px or missing",
        "Smallest tag, px",
        "Checkerboard, px",
        "Faint texture",
        "Flicker, levels",
    )
    for name, method in methods.items():
        frames = real_frames(method, euroc)
        print_row(
            name,
            f"{errors[name][matched].mean():.2f}",
            f"{np.mean(~(errors[name] <= 1)):.1%}",
            f"{smallest_tag(method, *tags):.1f}",
            f"{board_residual(frames, bicubic[0].size.width // 2):.3f}",
            f"{measures.texture_kept(frames, bicubic):.2f}",
            f"{flicker(method, scenes[0]):.2f}",
        )


def at_their_own_size(data, models):
    print_head("Camera", "Input", "Consistent disparities", "Row error", "Tags read", "Flicker")
    for camera in REAL:
        footage = real_footage(data, camera)
        runners = {f"`{model}`": load_runner(model, rig=footage.rig) for model in models}
        comparison, _ = compare_runners(runners, footage, footage.rig)
        for row in native.rows(comparison)[1:]:
            print_row(camera, *row)


if __name__ == "__main__":
    for table in (with_ground_truth, at_their_own_size):
        table(Path(sys.argv[1]), sys.argv[2:] or MODELS)
        print()

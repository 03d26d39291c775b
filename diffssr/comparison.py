"""`evaluate_native`: whether a model helps on a camera's own frames. `deploy` and `train` show the same comparison."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

from PIL import Image

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, refuse_overwrite
from diffssr.core.pair import Pixels, Size
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.data.capture import Capture
from diffssr.data.footage import Footage
from diffssr.data.samples import all_flat, is_flat
from diffssr.evaluation import native
from diffssr.evaluation.crops import sheet
from diffssr.evaluation.native import Comparison, Moment, Upscaler
from diffssr.rig.plan import Plan
from diffssr.rig.rig import Rig
from diffssr.runtime.bicubic import BicubicRunner
from diffssr.runtime.framed import FramedRunner, wrap

# These limits keep a comparison to about a minute on one CPU core.
SCENES = 5
WINDOW = Size(848, 480)  # the middle of a larger view stands for the whole
SMALLEST = Size(96, 64)  # below it the figures would be chance


def evaluate_native(
    runner: Runner,
    dataset: PathLike,
    *,
    crops: PathLike | None = None,
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
) -> Comparison:
    """Set a runner beside no upscaling and bicubic, on footage at its own size. It needs no ground truth.

    Args:
        runner: If it was opened with a rig, the pairs are that rig's raw ones.
        dataset: A folder of pairs, a video of both views or a bag. Five of its scenes are measured.
        crops: A PNG in which to show a crop of each scene by each method.
        topics: A bag's left and right image topics, if it has several.
        capture: How `dataset` is read: the layout of its views, and how its eyes pair.
    """
    framed = runner if isinstance(runner, FramedRunner) else wrap(runner, ())
    footage = Footage(dataset, framed.rig, capture=capture, topics=topics)
    if crops is not None:
        refuse_overwrite(crops, *footage.paths())
        if Path(crops).suffix.lower() != ".png":
            raise DiffssrError(f"The crops are a PNG, and {crops} is not named as one. End its name in .png.")
    found = compare_runners({Path(framed.model).name: framed}, footage, footage.rig.framed(framed.rig.roi))
    if found is None:
        raise DiffssrError(f"The views of {dataset} are too small to measure. Give ones of {SMALLEST} or more.")
    comparison, pictures = found
    if crops is not None:
        write_crops(crops, pictures)
    return comparison


def compare_runners(
    runners: dict[str, FramedRunner], footage: Footage, rig: Rig, window: Size = WINDOW, names: Collection[str] = ()
) -> tuple[Comparison, dict[str, list[Pixels]]] | None:
    """The runners, which have one scale, after no upscaling and bicubic. None if the views are too small to tell.

    `names` are the scenes to measure, where not any will do.
    """
    found = _named(names, footage, rig, window) if names else _moments(footage, rig, window)
    moments = [moment for moment in found if _fits(SMALLEST, moment.plan.size)]
    if not moments:
        return None
    bicubic = wrap(BicubicRunner(next(iter(runners.values())).scale), ())
    upscalers = {name: _as_in_a_stream(runner) for name, runner in ({native.BICUBIC: bicubic} | runners).items()}
    return native.compare(progress(moments, "comparing", "scene"), upscalers)


def write_crops(path: PathLike, pictures: dict[str, list[Pixels]]) -> None:
    with atomic_write(path) as draft:
        Image.fromarray(sheet(pictures, native.CELL)).save(draft)


def _as_in_a_stream(runner: FramedRunner) -> Upscaler:
    """`start` holds the noise level steady from frame to frame, which a plain call does not."""
    return lambda pair, plan: runner.start(pair, plan)()


def _moments(footage: Footage, rig: Rig, window: Size) -> list[Moment]:
    """Scenes from all over the footage, without the flat ones."""
    step = max(footage.length // SCENES, 1)
    moments = list(islice(_every(step, footage, rig, window), SCENES))
    # The spread may have met only flat frames.
    moments = moments or list(islice(_every(1, footage, rig, window), SCENES))
    if not moments:
        raise all_flat(footage)
    return moments


def _named(names: Collection[str], footage: Footage, rig: Rig, window: Size) -> list[Moment]:
    wanted = (moment for moment in _every(1, footage, rig, window) if moment.name in names)
    return list(islice(wanted, min(len(names), SCENES)))


def _every(step: int, footage: Footage, rig: Rig, window: Size) -> Iterator[Moment]:
    """Every `step`th pair, each with the one that follows it."""
    frames = chain(footage.recorded(lambda i: i % step < 2), [("", None)])
    for (name, pair), (_, following) in islice(pairwise(frames), 0, None, min(step, 2)):
        if pair and not is_flat(pair):
            same_size = following and following.size == pair.size
            yield Moment(name, pair, following if same_size else None, _middle(rig, pair.size, window))


def _middle(rig: Rig, raw: Size, window: Size) -> Plan:
    plan = rig.plan(raw)
    if rig.roi or rig.resize or _fits(plan.size, window):
        return plan
    width, height = map(min, plan.size, window)
    return rig.framed(((plan.size.width - width) // 2, (plan.size.height - height) // 2, width, height)).plan(raw)


def _fits(size: Size, within: Size) -> bool:
    return size.width <= within.width and size.height <= within.height

"""`train_model`: from a preset or a checkpoint, and the user's pairs, to new weights."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from diffssr.comparison import compare_runners, write_crops
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.data.capture import Capture
from diffssr.data.footage import Footage
from diffssr.evaluation.native import Comparison
from diffssr.formats import shipped
from diffssr.formats.artifacts import is_foreign, name_of
from diffssr.model import checkpoint
from diffssr.model.architectures import create
from diffssr.model.compact import CompactConfig
from diffssr.model.network import Config
from diffssr.model.presets import PRESETS
from diffssr.model.weights import open_weights
from diffssr.rig.rectifier import RigFiles
from diffssr.runtime.load import load_runner
from diffssr.train import loop, store
from diffssr.train.batches import crop_size
from diffssr.train.folder import (
    CROPS_FILE,
    MODEL_FILE,
    NATIVE_CROPS_FILE,
    PAIRS_FOLDER,
    STATE_FILE,
    EarlierRun,
    claimed,
    rank,
)
from diffssr.train.held_out import HeldOut
from diffssr.train.recipe import RECIPES
from diffssr.train.state import State
from diffssr.train.transfer import fitted, transfer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """Scores are PSNR in dB on the held-out scenes, and None if there are none. `held_out_psnr` is the new weights'."""

    checkpoint: Path
    steps: int
    held_out: list[str]
    held_out_psnr: float | None
    backend: str
    bicubic_psnr: float | None = None
    before_psnr: float | None = None  # None also from random weights
    from_random_weights: bool = False
    crops: Path | None = None
    native: Comparison | None = None  # on the held-out scenes at their own size. None if they are too small or flat
    native_crops: Path | None = None


def train_model(
    model: PathLike,
    data: PathLike,
    output: PathLike,
    *,
    init: PathLike | None = None,
    steps: int | None = None,
    batch: int | None = None,
    patch: str | tuple[int, int] | None = None,
    learning_rate: float | None = None,
    charbonnier: float | None = None,
    covered: float | None = None,
    sunlit: float = 0,
    warped: float = 0,
    seed: int = 0,
    strip: int | None = None,
    differential: bool = True,
    rig: RigFiles = (),
    top_bottom: bool = False,
    swap: bool = False,
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
    save_every: int = 500,
) -> Trained:
    """Train a preset, or fine-tune a checkpoint. The same call resumes a broken-off run.

    Args:
        model: A preset such as `rt-x2`, which starts from random weights unless `init` is given, or a checkpoint.
        data: The ground truth: a folder of pairs, a video of both views, or a bag.
        output: The run's folder.
        init: A shipped name or a checkpoint that gives a preset its first weights.
        steps: How long to train. For this and the next five, None takes the recipe's value.
        batch: Pairs a step, in each process.
        patch: The size of a low-resolution crop, as `"WxH"` or a tuple.
        learning_rate: At its peak.
        charbonnier: The loss's epsilon. Errors below it count by their square.
        covered: The weight of the loss that keeps a covered lens from harming the other view.
        sunlit: The share of pairs to give outdoor contrast.
        warped: The share of pairs to stretch and slant.
        seed: Of the random weights and the crops.
        strip: SSCAM's strip height.
        differential: False trains a compact preset with plain window attention.
        rig: The rig of raw footage. The network then trains on the raw pixels, as it will run on them.
        top_bottom: Whether a video's views are one above the other.
        swap: Whether the right view comes first.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
        save_every: Steps between checkpoints.
    """
    folder = Path(output)
    capture = (capture or Capture()).laid_out(top_bottom=top_bottom, swap=swap)
    footage = Footage(data, rig, capture=capture, topics=topics)
    if save_every < 1:
        raise DiffssrError("--save-every must be 1 or more.")
    source, start = _start(model, init, strip)
    refuse_overwrite(folder / MODEL_FILE, source)
    config, family = _shape(str(model), start, strip, differential)
    chosen: dict[str, Any] = {
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "seed": seed,
        "charbonnier": charbonnier,
        "covered_weight": covered,
        "sunlit": sunlit,
        "warped": warped,
        "patch": None if patch is None else Size.of(patch),
    }
    chosen = {name: value for name, value in chosen.items() if value is not None}
    recipe = replace(RECIPES[family], **chosen, raw=True)
    origin = _origin(family, source, start)

    with loop.process_group() as device, claimed(folder) as earlier:
        if earlier:
            _check_same_command(folder, earlier, config, strip, chosen, origin)
            config, recipe = earlier.config, earlier.recipe
        smallest = crop_size(recipe, config.scale)
        pairs = store.prepare(folder / PAIRS_FOLDER, footage, recipe.source_scales, smallest, raw=recipe.raw)
        held_out = HeldOut([] if rank() else pairs.held_out, config.scale, degraded=bool(recipe.damaged))
        torch.manual_seed(seed)
        network, before = create(config), None
        if start is None:
            log.warning("This run starts from random weights.%s", _fine_tuning_hint(str(model)))
        elif not earlier or earlier.settings["init"] == origin["init"]:
            transfer(start.network, network)
            before = held_out.upscaled(network.to(device).eval())
        settings = {**origin, "config": checkpoint.config_fields(config), **asdict(recipe), "data": pairs.digest}
        settings = earlier.settings if earlier else settings
        state = State(network, recipe, device, settings)
        if earlier:
            _resume(state, earlier, folder, pairs.digest)
        names, backend = [scene.name for scene in pairs.held_out], f"pytorch-{device.type}"
        log.info("Training on %s from step %d. Held out: %s", backend, state.step, ", ".join(names) or "nothing")
        after = loop.run(state, pairs, held_out, folder, _history(start, settings, folder), save_every)
        columns = {"bicubic": held_out.bicubic(), "before": before, "after": after}
        crops = _write_crops(held_out, columns, folder / CROPS_FILE)
        models: dict[str, PathLike] = {"after": folder / MODEL_FILE}
        if before is not None:
            models = _comparable(source, start, config.scale) | models
        native = None if rank() else _on_own_frames(models, footage, names, strip, folder / NATIVE_CROPS_FILE)
    bicubic, first, last = map(held_out.psnr, columns.values())
    trained = Trained(folder / MODEL_FILE, state.step, names, last, backend, bicubic, first, start is None, crops)
    return replace(trained, native=native, native_crops=folder / NATIVE_CROPS_FILE) if native else trained


def _origin(family: str, source: PathLike | None, start: checkpoint.Checkpoint | None) -> dict[str, Any]:
    """Where a run's weights come from, as its settings record it."""
    return {
        "family": family,
        "init": start and start.origin.fingerprint,
        "init_name": str(source) if str(source) in shipped.checkpoints() else None,
    }


def _history(start: checkpoint.Checkpoint | None, settings: dict[str, Any], folder: Path) -> tuple[dict[str, Any], ...]:
    """The runs behind the first weights. If a shipped start has changed since, only this run's model knows them."""
    if start and settings["init"] == start.origin.fingerprint:
        return start.history
    with suppress(DiffssrError):  # a new run has no model yet
        return checkpoint.load(folder / MODEL_FILE).history[:-1]
    return ()


def _resume(state: State, earlier: EarlierRun, folder: Path, data_digest: str) -> None:
    _refuse_changes(folder, {"data": data_digest}, earlier.settings)
    try:
        state.restore(earlier.step, earlier.tensors)
    except RuntimeError as error:
        raise DiffssrError(
            f"{folder / STATE_FILE} is damaged: its tensors do not fit its network. "
            f"Fine-tune {folder / MODEL_FILE} into another folder."
        ) from error


def _write_crops(held_out: HeldOut, columns: Mapping[str, Any], path: Path) -> Path | None:
    """None if no scene was held out."""
    if not columns["after"]:
        return None
    held_out.write_crops(path, {name: outputs for name, outputs in columns.items() if outputs})
    return path


def _comparable(source: PathLike | None, start: checkpoint.Checkpoint | None, scale: int) -> dict[str, PathLike]:
    """The first weights, if they are of the same scale as the result."""
    return {"before": source} if source and start and start.network.config.scale == scale else {}


def _on_own_frames(
    models: Mapping[str, PathLike], footage: Footage, held_out: list[str], strip: int | None, crops: Path
) -> Comparison | None:
    """A gain on shrunk frames need not show on the camera's own. A lone pair is measured, though it was trained on."""
    log.info("Comparing on %s at its own size.", footage.path)
    with ExitStack() as opened:
        runners = {
            name: opened.enter_context(load_runner(str(model), backend="pytorch", strip=strip))
            for name, model in models.items()
        }
        comparison, pictures = compare_runners(runners, footage, footage.rig, names=held_out) or (None, {})
    if comparison:
        write_crops(crops, pictures)
    return comparison


def _start(
    model: PathLike, init: PathLike | None, strip: int | None
) -> tuple[PathLike | None, checkpoint.Checkpoint | None]:
    """Where the first weights come from, and those weights."""
    preset = isinstance(model, str | Path) and str(model) in PRESETS
    if not preset and init is not None:
        raise DiffssrError(f"--init goes with a preset ({', '.join(PRESETS)}). A checkpoint is its own start.")
    if (source := init if preset else model) is None:
        return None, None
    if is_foreign(source):
        raise DiffssrError(
            f"Cannot train {name_of(source)}: only an architecture that diffssr knows can be saved and resumed. "
            "Train it with its own code, or give a preset, or a DIFFSSR or NAFSSR checkpoint."
        )
    return source, open_weights(str(source), "Training", strip)


def _fine_tuning_hint(preset: str) -> str:
    return f" To fine-tune the shipped ones, add --init {preset}." if preset in shipped.checkpoints() else ""


def _shape(
    model: str, start: checkpoint.Checkpoint | None, strip: int | None, differential: bool
) -> tuple[Config, str]:
    """The network's configuration, and the name of its recipe."""
    if model in PRESETS:
        config = fitted(PRESETS[model], start.network.config) if start else PRESETS[model]
        family = model.partition("-")[0]
    else:
        assert start is not None
        config = start.network.config
        usual = {"compact": "rt", "lite": "lite"}.get(start.network.family, "paper")
        family = start.history[-1]["family"] if start.history else usual
    if not differential:
        if not isinstance(config, CompactConfig):
            raise DiffssrError("Plain attention is a setting of the compact presets. Leave out --no-differential.")
        config = replace(config, differential=False)
    return checkpoint.with_strip(config, strip), family


def _check_same_command(
    folder: Path, earlier: EarlierRun, config: Config, strip: int | None, chosen: dict[str, Any], origin: dict[str, Any]
) -> None:
    """Only what a command says must agree. A preset's sizes and its shipped weights may change between releases."""
    sizes = ["scale", "differential", *(["strip"] if strip else [])]
    asked = chosen | origin | {name: getattr(config, name, None) for name in sizes}
    stored = earlier.settings | asdict(earlier.recipe) | {name: getattr(earlier.config, name, None) for name in sizes}
    name = asked.pop("init_name")
    if name and stored["init"] and stored.get("init_name", name) == name:
        del asked["init"]
    _refuse_changes(folder, asked, stored)


def _refuse_changes(folder: Path, asked: dict[str, Any], stored: dict[str, Any]) -> None:
    if changed := [name for name, value in asked.items() if stored[name] != value]:
        raise DiffssrError(
            f"{folder} holds a run with other settings ({', '.join(changed)}). "
            "Repeat its command to resume it, or choose another folder."
        )

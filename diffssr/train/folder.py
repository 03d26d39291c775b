"""A run's folder: its files, who may write them, and what an earlier start left there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch.distributed as dist
from filelock import FileLock, Timeout
from torch import Tensor

from diffssr.core.errors import DiffssrError
from diffssr.formats import records
from diffssr.model.checkpoint import config_from, read_tensors
from diffssr.model.network import Config
from diffssr.train.recipe import Recipe

MODEL_FILE, STATE_FILE, CROPS_FILE, PAIRS_FOLDER = "model.safetensors", "state.safetensors", "held-out.png", ".pairs"
NATIVE_CROPS_FILE = "native-crops.png"


@dataclass(frozen=True)
class EarlierRun:
    """A run goes on with its own network and recipe, whatever the presets have since become."""

    step: int
    settings: dict[str, Any]
    config: Config
    recipe: Recipe
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> EarlierRun:
        tensors, record = read_tensors(path)
        with records.parse("training-state", record, path) as stored:
            settings = stored["settings"]
            known = {field.name: settings[field.name] for field in fields(Recipe) if field.name in settings}
            recipe = records.convert(known, Recipe)
            step = records.convert(stored["step"], int)
            if not 0 <= step <= recipe.steps or not {"family", "init", "data"} <= settings.keys():
                raise ValueError("its step or its settings are not a run's")
            return cls(step, settings, config_from(settings["config"]), recipe, tensors)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def claimed(folder: Path) -> Iterator[EarlierRun | None]:
    """Keep other trainers out, and yield the run to resume. The first process reads it for all the others."""
    lock = FileLock(folder / ".run.lock", timeout=0)
    try:
        earlier = [None if rank() else _locked_run(folder, lock)]
        if dist.is_initialized():
            dist.broadcast_object_list(earlier)
        yield earlier[0]
    finally:
        lock.release()


def _locked_run(folder: Path, lock: FileLock) -> EarlierRun | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise DiffssrError(f"Another training run is using {folder}. Stop it, or choose another folder.") from error
    except OSError as error:
        raise DiffssrError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
    if (folder / STATE_FILE).exists():
        return EarlierRun.read(folder / STATE_FILE)
    for name in (MODEL_FILE, CROPS_FILE, NATIVE_CROPS_FILE):
        if (folder / name).exists():
            raise DiffssrError(
                f"{folder} holds a {name} but no {STATE_FILE} to resume from, and a new run would replace it. "
                "Choose another folder."
            )
    return None

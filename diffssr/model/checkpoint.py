"""Weights on disk: our safetensors with the configuration inside, and files in the authors' layout."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, existing_file
from diffssr.formats import records, shipped
from diffssr.formats.graph import Origin
from diffssr.model.architectures import ARCHITECTURES, architecture_of, create
from diffssr.model.network import Config, Network
from diffssr.model.presets import PRESETS

log = logging.getLogger(__name__)

MAX_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    origin: Origin
    history: tuple[dict[str, Any], ...] = ()  # the training runs behind the weights, oldest first


def load(model: PathLike, strip: int | None = None) -> Checkpoint:
    """Open a shipped name or a checkpoint file, ready for inference. `strip` overrides SSCAM's strip height."""
    name, known = str(model), shipped.checkpoints()
    if name not in known and not Path(name).exists():
        if name in PRESETS:
            raise DiffssrError(f"{name} has no weights. Train it, or size it with `diffssr export {name} --untrained`.")
        raise DiffssrError(f"{name} is neither a file nor a shipped network. Give a checkpoint, or {', '.join(known)}.")
    path = existing_file(known.get(name, name), "a checkpoint", MAX_BYTES)
    state, record = (_read_pickle if path.suffix.lower() in (".pth", ".pt", ".ckpt") else read_tensors)(path)
    config = None
    history: tuple[dict[str, Any], ...] = ()
    if record:
        with records.parse("checkpoint", record, path) as fields:
            config = config_from(fields["config"])
            history = records.convert(fields["history"], tuple[dict[str, Any], ...])
    try:
        if config is None:
            config, state = _recognised(state)
        network = _filled(with_strip(config, strip), state)
    except (KeyError, ValueError, RuntimeError) as error:
        raise DiffssrError(
            f"{path} is not a DIFFSSR checkpoint, nor a NAFSSR one: {' '.join(str(error).split())[:200]}. "
            "For another architecture, give FILE.py:NAME, a function that returns the network with these weights."
        ) from error
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise DiffssrError(f"{path} holds weights that are not finite. Use an earlier checkpoint.")
    rows = getattr(network.config, "strip", 0)
    if assumed := bool(rows) and not record and strip is None:
        log.warning("%s does not record SSCAM's strip height: assuming %d rows. Set it with --strip.", path, rows)
    source = name if name in known else str(path.resolve())
    return Checkpoint(network, Origin(source, _fingerprint(network), rows, assumed), history)


def untrained(preset: str, strip: int | None = None) -> Checkpoint:
    """A preset with seeded random weights, for sizing only."""
    if preset not in PRESETS:
        raise DiffssrError(f"--untrained takes a preset, not {preset}. Give one of {', '.join(PRESETS)}.")
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        network = create(with_strip(PRESETS[preset], strip)).eval()
        for parameter in network.parameters():
            if not parameter.any():  # a simplifier would drop a branch that is scaled by zero, and its cost
                parameter.normal_(std=0.02)
    return Checkpoint(
        network, Origin(preset, _fingerprint(network), getattr(network.config, "strip", 0), untrained=True)
    )


def save(path: PathLike, network: Network, history: tuple[dict[str, Any], ...] = ()) -> None:
    record = records.dump("checkpoint", {"config": config_fields(network.config), "history": history})
    write_tensors(path, network.state_dict(), record)


def config_fields(config: Config) -> dict[str, Any]:
    return {"family": architecture_of(config).family, **asdict(config)}


def config_from(fields: dict[str, Any]) -> Config:
    config_types = {architecture.family: architecture.config_type for architecture in ARCHITECTURES}
    sizes = {name: value for name, value in fields.items() if name != "family"}
    return records.convert(sizes, config_types[fields["family"]])


def with_strip(config: Any, strip: int | None) -> Config:
    if strip is not None and not hasattr(config, "strip"):
        raise DiffssrError("This network has no SSCAM, whose height --strip sets. Leave it out.")
    return config if strip is None else replace(config, strip=strip)


def _recognised(stored: dict[str, Tensor]) -> tuple[Config, dict[str, Tensor]]:
    for architecture in ARCHITECTURES:
        if found := architecture.recognise(stored):
            return found
    raise ValueError("no known architecture has these names")


def write_tensors(path: PathLike, tensors: dict[str, Tensor], record: str) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as draft:
        draft.write_bytes(safetensors.torch.save(packed, {"diffssr": record}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """A safetensors file's tensors, and our record if it has one."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, (file.metadata() or {}).get("diffssr", "")
    except (safetensors.SafetensorError, OSError) as error:
        raise DiffssrError(
            f"{path} is cut short or is not a safetensors file ({error}). Copy it again, or give a checkpoint."
        ) from error


def _read_pickle(path: Path) -> tuple[dict[str, Tensor], str]:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a cut pickle can raise nearly anything
        raise DiffssrError(
            f"{path} is cut short, or holds more than tensors and so could run code ({type(error).__name__}). "
            "Copy it again, or save its state_dict alone."
        ) from error
    state = stored.get("params_ema", stored.get("params", stored)) if isinstance(stored, dict) else None
    if not isinstance(state, dict) or not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()):
        raise DiffssrError(f"{path} holds no state_dict, bare or under `params_ema` or `params`. Is it a checkpoint?")
    return state, ""


def _filled(config: Config, state: dict[str, Tensor]) -> Network:
    with torch.device("meta"):  # sizes come from the file: take no memory until its tensors bear them out
        network = create(config)
    network.load_state_dict({name: tensor.float() for name, tensor in state.items()}, assign=True)
    return network.eval()


def _fingerprint(network: Network) -> str:
    """Of the weights, so that it survives a change of file format, and of a bound that changes what they compute."""
    bound = getattr(network.config, "max_disparity", None)
    digest = hashlib.sha256(b"" if bound is None else str(bound).encode())
    for _, tensor in sorted(network.state_dict().items()):
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()

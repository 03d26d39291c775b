"""A user's own module: from their file, or copied from the one that they passed."""

from __future__ import annotations

import copy
import os
import re
import sys
import traceback
import types
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError

LIBRARIES = (*(f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1])), "<")


def from_file(path: Path, name: str) -> nn.Module:
    """Run the file as an import would, with its folder on the path, and call `name`."""
    path = path.resolve()
    if str(path.parent) not in sys.path:  # it stays there, as their `forward` may import too
        sys.path.insert(0, str(path.parent))
    module = types.ModuleType(f"_diffssr_user_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        with redirect_stdout(sys.stderr):  # standard output is for --json
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            found = getattr(module, name, None)
            network = found() if callable(found) and not isinstance(found, nn.Module) else found
    except (Exception, SystemExit) as error:
        remedy = f"Mend that: {name}() is called with no arguments."
        if isinstance(error, ModuleNotFoundError):
            remedy = "Install it, or if only training needs it, stand in for it as docs/own-network.md shows."
        elif re.search(r'Unexpected key.*"(params_ema|params|state_dict|model)"', str(error)):
            remedy = "The weights lie under one of the checkpoint's keys, such as params_ema: load that entry."
        raise DiffssrError(f"{path.name}:{name} failed with {explained(error)}. {remedy}") from error
    if found is None:
        own = [k for k, v in vars(module).items() if callable(v) and getattr(v, "__module__", "") == module.__name__]
        raise DiffssrError(f"{path} has no {name}. Name a function that returns the network. It has: {own}.")
    if not isinstance(network, nn.Module):
        raise DiffssrError(f"{path.name}:{name} gave a {type(network).__name__}. Make it return an nn.Module.")
    return _for_inference(network)


@torch.no_grad()  # or a copy of TorchScript would have parameters that are no leaves
def copied(module: object) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise DiffssrError(f"A {type(module).__name__} is not a model. Give a name, a path or an nn.Module.")
    # Torch does not copy a tensor that was computed from parameters, such as weight_norm's.
    tensors = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    try:
        return _for_inference(copy.deepcopy(module, {id(t): t.detach().clone() for t in tensors if not t.is_leaf}))
    except Exception as error:
        raise DiffssrError(
            f"{type(module).__name__} cannot be copied: {explained(error)}. Give it as FILE.py:NAME."
        ) from error


def explained(error: BaseException) -> str:
    """An error on one line, with the last place in the user's code that it passed."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}{place(error)}"


def place(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(LIBRARIES)]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""


def _for_inference(module: nn.Module) -> nn.Module:
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        module = module.module
    for parameter in module.to("cpu").float().eval().parameters():  # TorchScript has no requires_grad_
        parameter.requires_grad_(False)
    return module

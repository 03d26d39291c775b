"""A bundle as a Triton model repository."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_folder
from diffssr.formats.bundle import read_bundle
from diffssr.formats.graph import INPUT, OUTPUT, GraphSpec
from diffssr.formats.inputs import DEFAULT_SIGMA, Inputs
from diffssr.graphs.adapting import with_noise_level
from diffssr.graphs.structure import read_graph, write_graph

BACKENDS = ("onnxruntime", "tensorrt")
CONFIG, MARK = "config.pbtxt", "# Written by `diffssr deploy --triton`, which replaces this folder.\n"


def check_repository(folder: PathLike, bundle: PathLike) -> None:
    """Refuse a repository that could not be written, or only by losing the user's files. Other models may be in it."""
    folder, bundle = Path(os.path.realpath(folder)), Path(os.path.realpath(bundle))
    if folder.is_relative_to(bundle) or bundle.is_relative_to(folder):
        raise DiffssrError(
            f"The bundle {bundle} and the repository {folder} overlap. Give --triton a folder of its own."
        )
    if not next(filter(Path.exists, (folder, *folder.parents))).is_dir():
        raise DiffssrError(f"{folder} is a file, or inside one. Give --triton a folder.")
    for model in filter(Path.exists, map(_model_folder, [folder] * 2, BACKENDS)):
        ours = (model / CONFIG).is_file() and (model / CONFIG).read_bytes().startswith(MARK.encode())
        files = [file.relative_to(model) for file in model.rglob("*") if not file.is_dir()]
        if not ours or not all(any(map(file.match, (CONFIG, "*.npy", "1/model.*"))) for file in files):
            raise DiffssrError(
                f"{model} holds files that diffssr did not write. Move it, or give --triton another folder."
            )


def write_repository(
    bundle: PathLike, folder: PathLike, inputs: Inputs | None = None, denoise: float = DEFAULT_SIGMA
) -> str:
    """Write a model for each backend, and return what is left for the user to do.

    An engine runs only on the GPU and the TensorRT that built it, so the server's is built there.

    Args:
        bundle: Whose FP16 graph is served.
        folder: The repository.
        inputs: What clients are to send beside the pair, such as a rig's grids. By default values that change nothing.
        denoise: The noise level to fix in a graph that takes one, since no client would measure it.
    """
    check_repository(folder, bundle)
    found = read_bundle(bundle)
    graph, spec = found.graph_path("fp16"), found.graphs["fp16"]
    spec.refuse_untrained()
    baked, source = None, Path(bundle)
    if spec.noise_input:
        baked, spec = with_noise_level(*read_graph(graph), denoise)
        source = _model_folder(Path(folder), "onnxruntime") / "1" / "model.onnx"
    values = {name: (inputs or {}).get(name, default) for name, default in spec.default_inputs().items()}
    for backend in BACKENDS:
        model = _model_folder(Path(folder), backend)
        with atomic_folder(model) as draft:
            (draft / "1").mkdir()
            (draft / CONFIG).write_text(_config(model.name, backend, spec))
            for name, value in values.items():
                np.save(draft / f"{name}.npy", value)
            if backend == "onnxruntime" and baked:
                write_graph(draft / "1" / "model.onnx", baked, spec)
            elif backend == "onnxruntime":
                shutil.copyfile(graph, draft / "1" / "model.onnx")
    plan = _model_folder(Path(folder), "tensorrt") / "1" / "model.plan"
    build = shlex.join(["diffssr", "build", str(source), "-o", str(plan)])
    return f"Triton's TensorRT model needs an engine. With the server's GPU and TensorRT, run `{build}`."


def _model_folder(folder: Path, backend: str) -> Path:
    return folder / f"diffssr_{backend}"


def _config(name: str, backend: str, spec: GraphSpec) -> str:
    pixels = "TYPE_UINT8" if spec.io == "uint8" else "TYPE_FP32"
    tensors = [
        ("input", INPUT, pixels, spec.shape()),
        *(("input", extra, "TYPE_FP32", value.shape) for extra, value in spec.default_inputs().items()),
        ("output", OUTPUT, pixels, spec.shape(spec.scale)),
    ]
    lines = [f'name: "{name}"', f'backend: "{backend}"', "max_batch_size: 0  # the first axis is the two eyes"]
    lines += [
        f'{role} {{ name: "{tensor}" data_type: {kind} dims: {list(dims)} }}' for role, tensor, kind, dims in tensors
    ]
    return MARK + "\n".join(lines) + "\n"

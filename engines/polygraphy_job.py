"""Polygraphy, in a process of its own.

That gives the builder's memory back, which a Jetson needs. Being killed for memory does not take the caller with
it. And Polygraphy picks between the two TensorRTs only once a process, as it is imported.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from diffssr.core.errors import CheckError
from diffssr.formats.graph import INPUT, OUTPUT

# The caller's import path, and not the working directory.
CHILD = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as job; job.main(*sys.argv[1:3])"


def run(job: str, failure: str, *, rtx: bool, **arguments: Any) -> str:
    """Run `build` or `infer` in a child, and return TensorRT's log."""
    command = [sys.executable, "-c", CHILD, job, json.dumps(arguments), *sys.path]
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": str(int(rtx))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode < 0:
        raise CheckError(
            f"{failure}: it was killed by signal {-done.returncode}, most likely for memory. Any earlier engine is "
            "untouched. Close other programs, or export a smaller --size: larger pictures are tiled."
        )
    if done.returncode:
        # TensorRT gives its reason only to the logger.
        reasons = (
            re.findall(r"^\[[E!]\] (.*)", done.stdout + done.stderr, re.MULTILINE) or done.stderr.splitlines()[-1:]
        )
        raise CheckError(f"{failure}: {' '.join(reasons)[:600]} Export the graph again, or with --unfused.")
    return done.stdout


def main(job: str, arguments: str) -> None:
    from polygraphy.logger import G_LOGGER

    G_LOGGER.colors = False
    G_LOGGER.module_severity = G_LOGGER.EXTRA_VERBOSE  # the level at which the builder lists its kernels
    (build if job == "build" else infer)(**json.loads(arguments))


def build(graph: str, engine: str, sm: int | None, timing_cache: str | None, workspace: int | None) -> None:
    from polygraphy import config as settings
    from polygraphy.backend import trt as backend
    from polygraphy.mod.trt_importer import lazy_import_trt

    # Precision is in the graph, and no flag asks for it: TensorRT 11 has none. CreateConfig clears TF32.
    network = backend.network_from_onnx_bytes(Path(graph).read_bytes(), strongly_typed=True)
    limits = {lazy_import_trt().MemoryPoolType.WORKSPACE: workspace} if workspace else None
    if settings.USE_TENSORRT_RTX:
        from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

        timing_cache = None  # TensorRT-RTX times no kernels as it builds
        config = CreateConfigRTX(
            use_gpu=sm is None, compute_capabilities=sm and [divmod(sm, 10)], memory_pool_limits=limits
        )
    else:
        config = backend.CreateConfig(load_timing_cache=timing_cache, memory_pool_limits=limits)
    Path(engine).write_bytes(backend.engine_bytes_from_network(network, config, save_timing_cache=timing_cache))


def infer(engine: str, arrays: str) -> None:
    """Replace the input in the .npy file `arrays` by the engine's output."""
    from polygraphy.backend import trt as backend

    with backend.TrtRunner(backend.engine_from_bytes(Path(engine).read_bytes())) as runner:
        np.save(arrays, runner.infer({INPUT: np.load(arrays)})[OUTPUT])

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
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.evaluation.timing import timed
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import OUTPUT

# The caller's import path, and not the working directory.
CHILD = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as job; job.main(*sys.argv[1:3])"


class JobError(CheckError):
    """The child failed. The message is TensorRT's reason, with no remedy."""

    def __init__(self, reason: str, signal: int, output: str) -> None:
        super().__init__(reason)
        self.signal = signal  # that ended it, or 0
        self.output = output  # all that it printed


class NoRuntimeError(DiffssrError):
    """Polygraphy's runner calls the CUDA toolkit's runtime, which ours does not need."""


def run(job: str, *, rtx: bool, **arguments: Any) -> str:
    """Run `build` or `infer` in a child, and return TensorRT's log."""
    command = [sys.executable, "-c", CHILD, job, json.dumps(arguments), *sys.path]
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": str(int(rtx))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    output = done.stdout + done.stderr
    if done.returncode:
        # TensorRT gives its reason only to the logger.
        logged = re.findall(r"^\[[E!]\] (.*)", output, re.MULTILINE)
        reasons = logged or done.stderr.splitlines()[-1:] or [f"it crashed with status {done.returncode}"]
        raise JobError(" ".join(reasons), max(-done.returncode, 0), output)
    return output


def run_engine(
    engine: Path, inputs: Mapping[str, NDArray[Any]], runs: int = 1, seconds: float = 0
) -> tuple[NDArray[Any], list[float]]:
    """An engine's output by Polygraphy's own runner, and the milliseconds of each run."""
    rtx = EngineInfo.load(engine).target.library == "tensorrt_rtx"
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(arrays := Path(scratch, "arrays.npz"), **inputs)  # type: ignore[arg-type]
        try:
            run("infer", rtx=rtx, engine=str(engine), arrays=str(arrays), runs=runs, seconds=seconds)
        except JobError as error:
            if "cudart" in str(error):
                raise NoRuntimeError("Polygraphy needs libcudart. Put its folder in LD_LIBRARY_PATH.") from error
            raise CheckError(f"Polygraphy did not run {engine.name}: {str(error)[:600]}") from error
        with np.load(arrays) as results:
            return results["output"], results["times"].tolist()


def main(job: str, arguments: str) -> None:
    from polygraphy.logger import G_LOGGER

    G_LOGGER.colors = False
    # The builder lists its kernels at this level, which would slow the runner.
    G_LOGGER.module_severity = G_LOGGER.EXTRA_VERBOSE if job == "build" else G_LOGGER.WARNING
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


def infer(engine: str, arrays: str, runs: int, seconds: float) -> None:
    """Replace the inputs in the .npz file `arrays` by the engine's output and its timings."""
    from polygraphy.backend import trt as backend

    with np.load(arrays) as stored:
        inputs = dict(stored)
    with backend.TrtRunner(backend.engine_from_bytes(Path(engine).read_bytes())) as runner:
        output = runner.infer(inputs)[OUTPUT].copy()
        np.savez(arrays, output=output, times=timed(lambda: runner.infer(inputs, check_inputs=False), runs, seconds))

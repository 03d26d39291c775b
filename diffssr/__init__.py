"""Stereo super-resolution, from PyTorch to a checked TensorRT engine on a live camera.

The names below are the public API. Each is imported on first use, so the base install never touches torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from diffssr.core.errors import CheckError, DiffssrError, needs_host

if TYPE_CHECKING:
    from diffssr.calibration.run import calibrate_onnx
    from diffssr.comparison import evaluate_native
    from diffssr.core.pair import StereoPair
    from diffssr.core.runner import Runner
    from diffssr.data.capture import Capture
    from diffssr.data.images import read_pair
    from diffssr.deploy.build import build_engine
    from diffssr.deploy.cost import inspect_graph
    from diffssr.deploy.run import deploy_bundle
    from diffssr.deploy.verify import verify_artifact
    from diffssr.diagnostics.bench import benchmark
    from diffssr.diagnostics.doctor import diagnose
    from diffssr.diagnostics.selftest import check_hardware
    from diffssr.evaluation.protocol import evaluate
    from diffssr.export.run import export_onnx
    from diffssr.formats.artifacts import Foreign
    from diffssr.live.frame import Frame
    from diffssr.live.output import run_stream
    from diffssr.live.run import calibrate_rig, open_stream
    from diffssr.rig.rectifier import Rectifier
    from diffssr.runtime.load import load_runner
    from diffssr.train.run import train_model
    from diffssr.upscale import upscale_files

_MODULES = {
    "Capture": "data.capture",
    "Foreign": "formats.artifacts",
    "Frame": "live.frame",
    "Rectifier": "rig.rectifier",
    "Runner": "core.runner",
    "StereoPair": "core.pair",
    "benchmark": "diagnostics.bench",
    "build_engine": "deploy.build",
    "calibrate_onnx": "calibration.run",
    "calibrate_rig": "live.run",
    "check_hardware": "diagnostics.selftest",
    "deploy_bundle": "deploy.run",
    "diagnose": "diagnostics.doctor",
    "evaluate": "evaluation.protocol",
    "evaluate_native": "comparison",
    "export_onnx": "export.run",
    "inspect_graph": "deploy.cost",
    "load_runner": "runtime.load",
    "open_stream": "live.run",
    "read_pair": "data.images",
    "run_stream": "live.output",
    "train_model": "train.run",
    "upscale_files": "upscale",
    "verify_artifact": "deploy.verify",
}
__all__ = [
    "Capture", "CheckError", "DiffssrError", "Foreign", "Frame", "Rectifier", "Runner", "StereoPair", "benchmark",
    "build_engine", "calibrate_onnx", "calibrate_rig", "check_hardware", "deploy_bundle", "diagnose", "evaluate",
    "evaluate_native", "export_onnx", "inspect_graph", "load_runner", "open_stream", "read_pair", "run_stream",
    "train_model", "upscale_files", "verify_artifact",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'diffssr' has no attribute {name!r}")
    with needs_host(name):
        return getattr(importlib.import_module(f"diffssr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

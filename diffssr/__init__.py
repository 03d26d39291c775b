"""Stereo super-resolution, from PyTorch to a checked TensorRT engine on a live camera.

The names below are the public API. Each is imported on first use, so the base install never touches torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from diffssr.errors import CheckError, DiffssrError, needs_host

if TYPE_CHECKING:
    from diffssr.bench import benchmark
    from diffssr.build import build_engine
    from diffssr.calibrate import calibrate_onnx
    from diffssr.cost import inspect_graph
    from diffssr.deploy import deploy_bundle
    from diffssr.evaluation.protocol import evaluate
    from diffssr.export.run import export_onnx
    from diffssr.images import StereoPair
    from diffssr.live.frame import Frame
    from diffssr.live.settings import Capture
    from diffssr.load import load_runner
    from diffssr.machine import diagnose
    from diffssr.pictures import read_pair
    from diffssr.rig.rectifier import Rectifier
    from diffssr.selftest import check_hardware
    from diffssr.spec.runner import Runner
    from diffssr.streaming import calibrate_rig, open_stream, run_stream
    from diffssr.train.run import train_model
    from diffssr.upscale import upscale_files
    from diffssr.verify import verify_artifact

_MODULES = {
    "Capture": "live.settings",
    "Frame": "live.frame",
    "Rectifier": "rig.rectifier",
    "Runner": "spec.runner",
    "StereoPair": "images",
    "benchmark": "bench",
    "build_engine": "build",
    "calibrate_onnx": "calibrate",
    "calibrate_rig": "streaming",
    "check_hardware": "selftest",
    "deploy_bundle": "deploy",
    "diagnose": "machine",
    "evaluate": "evaluation.protocol",
    "export_onnx": "export.run",
    "inspect_graph": "cost",
    "load_runner": "load",
    "open_stream": "streaming",
    "read_pair": "pictures",
    "run_stream": "streaming",
    "train_model": "train.run",
    "upscale_files": "upscale",
    "verify_artifact": "verify",
}
__all__ = [
    "Capture", "CheckError", "DiffssrError", "Frame", "Rectifier", "Runner", "StereoPair", "benchmark", "build_engine",
    "calibrate_onnx", "calibrate_rig", "check_hardware", "deploy_bundle", "diagnose", "evaluate", "export_onnx",
    "inspect_graph", "load_runner", "open_stream", "read_pair", "run_stream", "train_model", "upscale_files",
    "verify_artifact",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'diffssr' has no attribute {name!r}")
    with needs_host(name):
        return getattr(importlib.import_module(f"diffssr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

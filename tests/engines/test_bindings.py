"""Each name and call that building, checking and running an engine uses must exist in the real bindings."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from diffssr import build_engine, load_runner
from tests.support import bindings
from tests.support.toys import toy_graph

JETPACK_6 = Path(__file__).parents[2] / ".venv-tensorrt"
WRONG = [
    ["ICudaEngine.get_binding_shape", None],  # which TensorRT 10 removed
    ["IExecutionContext.execute_async_v3", []],
    ["IExecutionContext.set_tensor_address", ["int", "int"]],
]


@pytest.mark.parametrize(("module", "version"), [("tensorrt", "10.3"), ("tensorrt_rtx", "1")])
def test_every_use_fits_the_real_bindings(gpu, tmp_path, monkeypatch, module, version):
    if not (JETPACK_6.exists() if module == "tensorrt" else importlib.util.find_spec(module)):
        pytest.skip("run .ci/tensorrt" if module == "tensorrt" else f"needs {module}")
    uses = set()
    monkeypatch.setitem(sys.modules, "tensorrt", bindings.Recorded(gpu.trt, "", uses))
    load_runner(build_engine(toy_graph(tmp_path / "g.onnx", grids=True, noise_input=True))[0]).close()
    assert {
        ("Runtime.deserialize_cuda_engine", ("bytes",)),
        ("EngineInspector.get_engine_information", ("LayerInformationFormat",)),
        ("IExecutionContext.execute_async_v3", ("int",)),
    } <= uses
    # In a child, because one process can load only one TensorRT.
    command = [sys.executable, bindings.__file__, module, json.dumps([*uses, *WRONG])]
    environment = os.environ | {"PYTHONPATH": str(JETPACK_6), "PYTHONSAFEPATH": "1"}
    found = json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )
    assert found["version"].startswith(version) and found["misfits"] == WRONG

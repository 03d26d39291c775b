import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import triton_to_np_dtype

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.deploy.triton import write_repository
from diffssr.export.run import exported
from diffssr.formats.bundle import REFERENCE, read_bundle, write_manifest
from diffssr.model import checkpoint


@pytest.fixture
def with_grids(tmp_path):
    model, spec = exported(checkpoint.load("rt-x2"), Size(24, 16), "fp16", "float", grids=True)
    (folder := tmp_path / "bundle").mkdir()
    onnx.save(model, folder / "fp16.onnx")
    (folder / REFERENCE).touch()
    write_manifest(folder, {"fp16": spec}, {})
    return folder


def config(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())


def dtype(tensor):
    return triton_to_np_dtype(model_config_pb2.DataType.Name(tensor.data_type).removeprefix("TYPE_"))


@pytest.mark.parametrize("kind", ["bundle", "with_grids"])
def test_a_request_made_from_the_configuration_alone_runs(tmp_path, request, kind):
    bundle = request.getfixturevalue(kind)
    spec = read_bundle(bundle).graphs["fp16"]
    advice = write_repository(bundle, tmp_path / "models", spec.probe_inputs())
    served, engine = (tmp_path / "models" / f"diffssr_{name}" for name in ("onnxruntime", "tensorrt"))
    parsed = config(served)
    assert (parsed.name, parsed.backend, parsed.max_batch_size) == (served.name, "onnxruntime", 0)
    assert (served / "1/model.onnx").read_bytes() == (bundle / "fp16.onnx").read_bytes()
    request = {tensor.name: np.zeros(tensor.dims, dtype(tensor)) for tensor in parsed.input}
    for name, value in spec.probe_inputs().items():
        assert np.array_equal(np.load(served / f"{name}.npy"), value) and request[name].shape == value.shape
    (output,) = parsed.output
    (result,) = onnxruntime.InferenceSession(served / "1/model.onnx").run([output.name], request)
    assert (result.shape, result.dtype) == (tuple(output.dims), dtype(output))
    other = config(engine)
    assert (other.name, other.backend, other.input, other.output) == (
        engine.name,
        "tensorrt",
        parsed.input,
        parsed.output,
    )
    assert f"-o {engine}/1/model.plan" in advice and (engine / "1").is_dir()


def test_a_second_run_drops_the_old_engine_and_keeps_other_models(tmp_path, bundle):
    write_repository(bundle, tmp_path)
    (tmp_path / "detector").mkdir()
    (tmp_path / "diffssr_tensorrt/1/model.plan").touch()
    write_repository(bundle, tmp_path)
    assert (tmp_path / "detector").is_dir() and not (tmp_path / "diffssr_tensorrt/1/model.plan").exists()


def test_the_users_own_files_are_never_replaced(tmp_path, bundle):
    write_repository(bundle, tmp_path)
    shutil.copytree(tmp_path / "diffssr_onnxruntime/1", tmp_path / "diffssr_onnxruntime/2")
    for folder, words in [(tmp_path, "did not write"), (bundle / "x", "overlap"), (__file__, "is a file")]:
        with pytest.raises(DiffssrError, match=words):
            write_repository(bundle, folder)
    assert (tmp_path / "diffssr_onnxruntime/2/model.onnx").exists()

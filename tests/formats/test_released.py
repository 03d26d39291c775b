"""Files that released versions wrote. They are never remade: every later release must open them."""

import json
import shutil
from pathlib import Path

import pytest

import diffssr
from diffssr.engines.check import reference_of
from diffssr.engines.runner import read_engine
from diffssr.formats import records
from diffssr.formats.bundle import read_bundle
from diffssr.model import checkpoint
from tests.support.making import noise_pair

HERE = Path(__file__).parent
SIZES = {1: (16, 8), 2: (48, 32), 3: (48, 32)}


@pytest.fixture(params=SIZES)
def folder(request):
    return HERE / str(request.param)


def test_the_checkpoint_still_gives_the_bundles_graph(cli, folder):
    assert cli("verify", folder / "bundle/fp16.onnx", "--against", folder / "run/model.safetensors").code == 0


def test_the_checkpoint_still_exports(cli, folder, tmp_path):
    assert (
        cli("export", folder / "run/model.safetensors", "--size", "16x8", "--grids", "-o", tmp_path / "a.onnx").code
        == 0
    )


def test_the_bundle_still_matches_its_stored_outputs(cli, folder):
    result = cli("verify", folder / "bundle", "--json").json
    assert result["passed"] and result["checks"][0]["psnr"] > 55


def test_the_engine_manifest_still_opens(folder):
    info = read_engine(folder / "tiny.engine")
    assert (info.graph.size, info.target.sm, info.status) == (SIZES[int(folder.name)], 86, "compiled, not run")


def test_the_training_state_still_resumes(cli, folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    settings = ("--steps", 4, "--patch", "16x8", "--batch", 1)
    result = cli("train", folder / "start.safetensors", "--data", HERE / "1/pairs", "-o", run, *settings)
    assert "from step 2" in result.err and checkpoint.load(run / "model.safetensors").history[-1]["steps_done"] == 4


def test_every_version_has_its_files():
    assert list(SIZES) == list(range(1, records.VERSION + 1))


def test_version_3_keeps_its_camera_its_noise_input_and_its_engines_reference():
    bundle = read_bundle(HERE / "3/bundle")
    assert bundle.spec.noise_input and (bundle.camera.size, bundle.camera.roi) == ((96, 64), (24, 16, 40, 24))
    with diffssr.load_runner(bundle.folder, backend="onnxruntime") as runner:
        assert runner(noise_pair(96, 64)).size == (80, 48)
    carried = reference_of(HERE / "3/tiny.engine").expected(bundle.spec)
    assert (carried == bundle.reference().expected(bundle.spec)).all()


def test_a_lite_checkpoint_still_runs():
    with diffssr.load_runner(HERE / "3/lite.safetensors", backend="pytorch") as runner:
        assert runner(noise_pair(16, 8)).size == (32, 16)


@pytest.mark.parametrize("kind", ["checkpoint", "training-state", "graph", "engine", "bundle"])
def test_a_newer_format_is_refused_by_name(kind):
    newer = json.dumps(json.loads(records.dump(kind, {})) | {"version": 99})
    with pytest.raises(diffssr.DiffssrError, match=f"{kind} format 99.*Upgrade"), records.parse(kind, newer, Path("x")):
        pass

import pytest

from diffssr import build_engine
from tests.support.fake_gpu import FakeGpu
from tests.support.toys import toy_bundle, toy_graph


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    yield gpu
    assert not gpu.leaks()


@pytest.fixture
def toy(tmp_path):
    """A bundle with all three graphs."""
    return toy_bundle(tmp_path / "toy")


@pytest.fixture
def engine(gpu, tmp_path):
    """With every input that a graph can have."""
    return build_engine(toy_graph(tmp_path / "toy.onnx", grids=True, noise_input=True))[0]

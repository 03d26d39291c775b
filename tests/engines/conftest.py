import pytest

from diffssr import build_engine
from diffssr.engines import system
from tests.support.fake_gpu import FakeGpu
from tests.support.toys import toy_bundle, toy_graph

CLOCK = "sys/class/devfreq/17000000.gpu"


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    yield gpu
    assert not gpu.leaks()


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """A Jetson's system files. Call it to rewrite some."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(system, "ROOT", tmp_path)
    write(
        {
            "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1",
            "proc/meminfo": "MemAvailable: 6000000 kB",
            "var/lib/nvpmodel/status": "pmode:0002",
            f"{CLOCK}/min_freq": "306000000",
            f"{CLOCK}/max_freq": "1020000000",
        }
    )
    return write


@pytest.fixture
def toy(tmp_path):
    """A bundle with all three graphs."""
    return toy_bundle(tmp_path / "toy")


@pytest.fixture
def engine(gpu, tmp_path):
    """With every input that a graph can have."""
    return build_engine(toy_graph(tmp_path / "toy.onnx", grids=True, noise_input=True))[0]

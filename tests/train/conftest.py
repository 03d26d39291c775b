import pytest

from diffssr import comparison
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.train import store
from tests.support import making


@pytest.fixture(autouse=True)
def one_native_scene(monkeypatch):
    monkeypatch.setattr(comparison, "SCENES", 1)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return making.write_pairs(tmp_path_factory.mktemp("pairs"), 3, ("{}_L.png", "{}_R.png"), width=128, height=64)


@pytest.fixture(scope="session")
def sources(data, tmp_path_factory):
    return store.prepare(tmp_path_factory.mktemp("run") / "pairs", Footage(data), (1,), Size(8, 8), raw=False)

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from diffssr.cli.main import run
from diffssr.data.resize import shrink
from diffssr.data.samples import sample_pair
from tests.support import flags, making

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFSSR_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("DIFFSSR_SHARED"):
        pytest.skip("set DIFFSSR_SHARED to the folder of benchmark sets, rig files and reference checkpoints")
    return Path(os.environ["DIFFSSR_SHARED"])


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words):
        """A user's mistake: exit 2, and one message with these words."""
        assert self.code == 2, self
        (message,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert all(word in message for word in words), message


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        result = Result(code, *capsys.readouterr())
        if arguments and arguments[0] in flags.COMMANDS:  # every remedy that any test meets names this command's flags
            messages = (line for line in result.err.splitlines() if line.startswith(("error: ", "warning: ")))
            given = flags.flags_of(arguments[0]) | {str(argument) for argument in arguments}
            assert not {flag for message in messages for flag in flags.unknown_flags(message, given)}, result.err
        return result

    return call


@pytest.fixture(scope="session")
def hr():
    return sample_pair()


@pytest.fixture(scope="session")
def lr(hr):
    return shrink(hr, 2)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def paper_file(store):
    """A small `paper` checkpoint in which every branch counts."""
    return making.save_active_network(store / "paper.safetensors", making.SMALL_PAPER)


@pytest.fixture(scope="session")
def graph(store):
    from diffssr import export_onnx

    export_onnx("rt-x2", "96x64", store / "rt.onnx")
    return store / "rt.onnx"


@pytest.fixture(scope="session")
def drawn(store):
    """A folder of pairs that are no benchmark scene, to train and calibrate on."""
    return making.write_pairs(store / "drawn", 10)


@pytest.fixture(scope="session")
def bundle(store, drawn):
    """With all three graphs."""
    from diffssr import deploy_bundle

    return deploy_bundle("rt-x2", size="96x64", output=store / "bundle", int8=True, data=drawn).bundle

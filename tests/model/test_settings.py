import sys
from argparse import Namespace
from dataclasses import replace

import torch

from diffssr.model.architectures import create
from diffssr.model.settings import settings_digest
from diffssr.model.weights import open_weights
from tests.support.making import CONFIGS
from tests.support.networks import Single


def test_it_follows_a_configuration():
    digests = [settings_digest(create(replace(CONFIGS["compact"], max_disparity=n))) for n in (None, 64, 128, 128)]
    assert len(set(digests)) == 3 and digests[2] == digests[3]


def test_it_follows_a_users_attributes_and_no_address():
    def digest(**attributes):
        network = Single()
        vars(network.head).update(attributes, function=lambda x: x)
        return settings_digest(network)

    assert digest(window=8) == digest(window=8) != digest(window=16)
    assert digest(mean=torch.ones(3)) != digest(mean=torch.zeros(3))
    assert digest(args=Namespace(sizes=[1, 2])) != digest(args=Namespace(sizes=[1, 3]))


def test_it_follows_code_that_only_a_wide_picture_reaches(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def digest(width):
        code = f"import torch\nclass Net(torch.nn.Module):\n    def forward(self, x): return x * (x.shape[3] < {width})"
        (tmp_path / "net.py").write_text(code)
        return settings_digest(open_weights(f"{tmp_path}/net.py:Net", "This test").network)

    assert digest(500) == digest(500) != digest(600)

"""The camera that a bundle carries."""

import json

import numpy as np
import pytest

from diffssr import DiffssrError
from diffssr.formats.bundle import MANIFEST, read_bundle, write_manifest
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import camera_record, stored_rig
from tests.support import making
from tests.support.damage import with_value
from tests.support.toys import toy_bundle
from tests.support.warping import simulated_rig


def bundle_for(folder, plan, **fields):
    graphs = read_bundle(toy_bundle(folder, ("fp16",), **fields)).graphs
    write_manifest(folder, graphs, {}, camera_record(plan))
    return folder


@pytest.mark.parametrize("lens", ["wide", "fisheye"])
def test_a_stored_rig_gives_the_same_views_and_projections(tmp_path, lens):
    plan = Rig.of(simulated_rig(lens, (96, 64))).framed("8,4,40,24", "20x12").plan((96, 64))
    rig, raw = stored_rig(read_bundle(bundle_for(tmp_path / "b", plan)).camera, "b"), making.noise_pair(96, 64)
    assert np.array_equal(rig.rectify(raw).stacked(), plan.apply(raw).stacked())
    assert np.array_equal(rig.plan(raw.size).projections(raw.size), plan.projections(raw.size))
    with pytest.raises(DiffssrError, match="is for views of 96x64, and these are 48x32"):
        rig.plan((48, 32))


@pytest.mark.parametrize(
    ("place", "value"),
    [(("size", 0), 10**9), (("rig", "left", "matrix", 2), float("nan")), (("rig", "right", "projection"), [1])],
)
def test_a_damaged_camera_is_refused(tmp_path, place, value):
    manifest = bundle_for(tmp_path / "b", Rig.of(simulated_rig("wide", (96, 64))).plan((96, 64))) / MANIFEST
    manifest.write_text(json.dumps(with_value(json.loads(manifest.read_text()), ("camera", *place), value)))
    with pytest.raises(DiffssrError, match="damaged"):
        read_bundle(tmp_path / "b")

"""Polygraphy's own runner, in its own process, over the stand-in GPU."""

import numpy as np
import pytest

from diffssr import CheckError
from diffssr.engines import polygraphy_job
from diffssr.engines.runner import TensorRtRunner
from diffssr.formats.inputs import noise_input
from tests.support.making import noise_pair


def test_polygraphys_runner_and_ours_agree_with_every_input_bound(engine):
    with TensorRtRunner(engine) as runner:
        tensor, inputs = runner.encode(noise_pair(16, 8)), runner.spec.probe_inputs() | noise_input(40)
        unbound = runner.infer(tensor)
        runner.bind(inputs)
        ours = runner.infer(tensor)
    theirs, times = polygraphy_job.run_engine(engine, {"stereo": tensor, **inputs}, runs=4, seconds=60)
    assert np.array_equal(ours, theirs) and not np.array_equal(unbound, theirs) and len(times) == 4
    with pytest.raises(CheckError, match=r"Polygraphy did not run.*noise"):
        polygraphy_job.run_engine(engine, {"stereo": tensor})

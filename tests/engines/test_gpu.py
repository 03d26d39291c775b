"""Engine parity on real hardware."""

import pytest

from diffssr import build_engine, check_hardware, export_onnx, verify_artifact
from diffssr.engines import library

pytestmark = pytest.mark.skipif(bool(cause := library.why_no_engine()), reason=f"engines cannot run here: {cause}")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("size", ["640x360", "75x41"])
def test_engines_match_pytorch(paper_file, tmp_path, precision, size):
    for model in ("rt-x2", paper_file):
        export_onnx(
            model, size, tmp_path / "g.onnx", precision=precision, io="float" if precision == "fp32" else "uint8"
        )
        verdict = verify_artifact(build_engine(tmp_path / "g.onnx")[0])
        assert verdict.passed, verdict


def test_every_hardware_step_is_done(drawn, tmp_path):
    steps = check_hardware(output=tmp_path / "report.json", size="160x96", data=drawn, seconds=1)
    assert [step for step in steps if step.status != "done"] == []

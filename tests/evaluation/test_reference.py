import pytest

from diffssr.core.pair import Size
from diffssr.evaluation.parity import INT8_ENGINE_PSNR, against_reference
from diffssr.evaluation.reference import ATTENTIONS, make_reference, scores_scaled
from diffssr.formats import shipped
from diffssr.formats.bundle import read_bundle
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph


@pytest.mark.parametrize(("name", "grids"), [("rt-x2", False), ("cam-x2", True)])
def test_the_drawn_tile_shows_each_wrong_attention(name, grids):
    model, spec = pinned(shipped.graph(name), Size(192, 64), grids=grids)
    reference = make_reference(model, spec)
    assert not against_reference("", OnnxRunner(model, spec, round_fp16=True), reference).reasons
    for biased in ATTENTIONS.values():
        assert against_reference("", OnnxRunner(scores_scaled(model, biased, 0), spec), reference).reasons


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_an_int8_engine_fails_on_a_wrong_attention_even_within_the_psnr_bar(bundle, attention):
    (model, spec), reference = read_graph(bundle / "int8.onnx"), read_bundle(bundle).reference()
    # Other last bits than the reference's, as an engine has.
    assert not against_reference("", OnnxRunner(model, spec), reference).reasons
    parity = against_reference("", OnnxRunner(scores_scaled(model, ATTENTIONS[attention], 0.6), spec), reference)
    assert any(attention in reason for reason in parity.reasons)
    if attention == "window attention":  # which adds so little that PSNR alone would pass it
        assert parity.psnr > INT8_ENGINE_PSNR

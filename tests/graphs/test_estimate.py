import onnx.parser
import pytest

from diffssr.graphs import cost
from diffssr.graphs.estimate import FIT, estimate_ms, range_ms
from diffssr.graphs.structure import Structure


@pytest.mark.parametrize(
    ("operator", "weights", "output"),
    [("Conv", "64,32,2,2", "1,64,50,50"), ("ConvTranspose", "32,4,2,2", "1,4,200,200")],
)
def test_both_kinds_of_convolution_count_and_take_their_relu_for_free(operator, weights, output):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]>
        g (float16[1,32,100,100] x, float16[{weights}] w) => (float16[{output}] y) {{
            product = {operator}<strides=[2, 2]>(x, w)
            y = Relu(product) }}""")
    places, outputs = (50 * 50, 64) if operator == "Conv" else (100 * 100, 4)
    assert cost.flop(Structure(model)) == 2 * places * outputs * 32 * 4
    traffic = 2 * (32 * 100 * 100 + outputs * 32 * 4 + 160_000)
    assert estimate_ms(model) == pytest.approx(0.01 + traffic / 75e6)


def test_the_range_holds_every_published_timing():
    assert all(range_ms(estimate)[0] <= published <= range_ms(estimate)[1] for _, estimate, published, _ in FIT)

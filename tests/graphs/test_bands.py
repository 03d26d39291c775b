import math

import numpy as np
import onnx
import pytest

from diffssr.graphs.bands import in_bands
from diffssr.graphs.runner import open_session
from diffssr.graphs.structure import Structure


@pytest.mark.parametrize("most", [5000, 900, 200])
@pytest.mark.parametrize("bias", [(1, 2, 12, 10), (7, 1, 12, 10), (10,)])
def test_bands_are_exact_and_small(most, bias):
    shapes = {"q": (7, 2, 12, 4), "k": (7, 2, 4, 10), "v": (7, 2, 10, 4), "b": bias}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]> g ({inputs}) => (float[7,2,12,4] y) {{
        [s] s = MatMul(q, k)  [t] t = Add(s, b)  [p] p = Softmax(t)  [o] o = MatMul(p, v)  [y] y = Neg(o) }}""")
    feed = {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    banded = in_bands(model, most)
    assert np.allclose(open_session(banded).run(None, feed)[0], open_session(model).run(None, feed)[0], atol=1e-5)
    structure = Structure(banded)
    sizes = [math.prod(structure.shapes[attention.scores[0]]) for attention in structure.attentions()]
    assert max(sizes) <= most and sum(sizes) == 7 * 2 * 12 * 10

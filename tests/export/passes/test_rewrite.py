"""Each pass, on small functions as other people write them. A trace costs a second, so the forms share a few."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr.export.passes import rewrite
from diffssr.export.tidying import tidy
from diffssr.formats.graph import OPSET
from diffssr.graphs.runner import open_session
from diffssr.graphs.structure import Structure

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


class Forms(nn.Module):
    def __init__(self, forms):
        super().__init__()
        self.forms = forms

    def forward(self, *inputs):
        return [form(x + 0.5) for form, x in zip(self.forms.values(), inputs, strict=True)]


class Traced:
    """Gives each form as a graph of its own."""

    def __init__(self, forms, *shape):
        self.forms, self.x = forms, noise(*shape)
        names = {"input_names": [f"{name} in" for name in forms], "output_names": list(forms)}
        example = tuple(self.x.clone() for _ in forms)
        program = torch.onnx.export(
            Forms(forms).eval(), example, opset_version=OPSET, verbose=False, optimize=False, **names
        )
        tidy(program.model)
        self._parts = onnx.utils.Extractor(program.model_proto)

    def graph(self, name):
        return self._parts.extract_model([f"{name} in"], [name])

    def rewritten(self, name):
        """Checked against PyTorch."""
        model = rewrite(self.graph(name))
        onnx.checker.check_model(model, full_check=True)
        (output,) = open_session(model).run(None, {f"{name} in": self.x.numpy()})
        np.testing.assert_allclose(output, self.forms[name](self.x + 0.5), atol=2e-5, rtol=1e-5)
        return model


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


WEIGHT, BIAS, ALONG_ROWS = noise(4, 1, 1), noise(1, 4, 1, 1), noise(9)


def centred(x, axes):
    return x - x.mean(axes, keepdim=True)


def variance(x, axes):
    return centred(x, axes).pow(2).mean(axes, keepdim=True)


def raw_variance(x):
    return (x * x).mean(1, keepdim=True) - x.mean(1, keepdim=True) ** 2


class NormFunction(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        y = centred(x, 1) / (variance(x, 1) + 1e-6).sqrt()
        context.save_for_backward(y)
        return weight * y + bias


NORMS = {
    "channels, in a Function": lambda x: NormFunction.apply(x, WEIGHT, BIAS),
    "last axis": lambda x: centred(x, -1) * torch.rsqrt(variance(x, -1) + 0.1) * ALONG_ROWS,
    "unbiased": lambda x: centred(x, 1) / torch.sqrt(x.var(1, keepdim=True) + 0.1) + BIAS,
    "biased": lambda x: (x.var((2, 3), keepdim=True, unbiased=False) + 0.1) ** -0.5 * centred(x, (2, 3)) * WEIGHT,
    "mean of squares": lambda x: centred(x, 1) / (0.1 + raw_variance(x)) ** 0.5,
}
NOT_NORMS = {
    "other axis": lambda x: centred(x, 1) / (variance(x, 2) + 0.1).sqrt(),
    "other tensor": lambda x: centred(x, 1) / (variance(x.relu(), 1) + 0.1).sqrt(),
    "not centred": lambda x: x / (variance(x, 1) + 0.1).sqrt(),
    "eps outside": lambda x: centred(x, 1) / (variance(x, 1).sqrt() + 0.1),
    "half the mean": lambda x: (x - x.mean(1, keepdim=True) / 2) / (variance(x, 1) + 0.1).sqrt(),
}


@pytest.fixture(scope="module")
def norms():
    return Traced(NORMS | NOT_NORMS, 2, 4, 6, 9)


@pytest.mark.parametrize("name", NORMS)
def test_a_written_out_norm_becomes_the_operator(norms, name):
    found = operators(norms.rewritten(name))
    assert found["LayerNormalization"] == 1 and not found.keys() & {"ReduceMean", "Sub", "Div", "Pow"}
    assert found["Mul"] == (name == "biased")  # that weight varies along an axis that is not normalised


@pytest.mark.parametrize("name", NOT_NORMS)
def test_what_only_looks_like_a_norm_stays(norms, name):
    assert rewrite(norms.graph(name)) == norms.graph(name)


def test_nodes_keep_their_names_and_new_ones_take_after_them(norms):
    before = [node.name for node in norms.graph("channels, in a Function").graph.node]
    first, *others = (node.name for node in norms.rewritten("channels, in a Function").graph.node)
    assert first == before[0] and all(name.startswith(f"{before[-1]}.") for name in others)


def filtered(x, norm):
    spectrum = torch.fft.rfft2(x, norm=norm)
    return torch.fft.irfft2(torch.complex(spectrum.imag.tanh(), spectrum.real.tanh()), x.shape[2:], norm=norm)


TRANSFORMS = {
    "odd width": lambda x: filtered(x, "ortho"),
    "even width": lambda x: filtered(x[..., :5, :8], "backward"),
    "spectrum": lambda x: torch.view_as_real(torch.fft.rfft2(x, norm="forward")),
    "two-sided": lambda x: torch.view_as_real(torch.fft.ifft(torch.fft.fft(x, dim=1), dim=2)),
}


@pytest.fixture(scope="module")
def transforms():
    return Traced(TRANSFORMS, 2, 4, 6, 9)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_fourier_transform_becomes_matrix_products(transforms, name):
    found = operators(transforms.rewritten(name))
    assert found["MatMul"] == operators(transforms.graph(name))["DFT"] > 0
    assert not found.keys() & {"DFT", "Mul", "Div"}


RESIZES = {
    "cubic": lambda x: F.interpolate(x, scale_factor=3, mode="bicubic"),
    "by a fraction": lambda x: F.interpolate(x, scale_factor=(1, 1.5), mode="bicubic"),
    "corners": lambda x: F.interpolate(x, (5, 14), mode="bicubic", align_corners=True),
    "antialiased": lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
}
CUBE = noise(3, 9, 4)
PRODUCTS = {
    "two summed": (lambda x: torch.einsum("bchw,dwc->hdb", x, CUBE), True),
    "row by row": (lambda x: torch.einsum("bchi,bchj->bhij", x, x.tanh()), True),
    "broadcast": (lambda x: torch.einsum("bchw,bcw->bhw", x, x[:1, :, 0]), False),
    "summed alone": (lambda x: torch.einsum("bchw,cd->bd", x, CUBE[0, :4]), False),
    "ellipsis": (lambda x: torch.einsum("...w,wd->...d", x, CUBE[0]), False),
}


@pytest.fixture(scope="module")
def others():
    return Traced(RESIZES | {name: form for name, (form, _) in PRODUCTS.items()}, 2, 4, 6, 9)


@pytest.mark.parametrize("name", RESIZES)
def test_a_cubic_or_antialiased_resize_becomes_weighted_sums(others, name):
    assert "Resize" in operators(others.graph(name)) and "Resize" not in operators(others.rewritten(name))


@pytest.mark.parametrize("name", PRODUCTS)
def test_an_einsum_becomes_a_matrix_product_if_it_is_one(others, name):
    assert operators(others.rewritten(name))["MatMul"] == PRODUCTS[name][1]


POSITIONS, MASK, SKEWED = noise(3, 5, 5), noise(2, 5, 5), noise(5, 4)


def parts(x, width=10, value_width=10):
    return x[..., :width], x[..., 8 : 8 + width], x[..., -value_width:]


def plain(q, k, v):
    return (q @ k.mT * 0.3).softmax(-1) @ v


def both_ways(x):
    q, k, v = parts(x, 16, 16)
    scores = (q @ k[:, :, :4].mT + SKEWED) / 4
    return torch.cat([scores.softmax(-1) @ v[:, :, :4], scores.mT.softmax(-1) @ v], 2)


def shifted_windows(x):
    q, k, v = parts(x)
    scores = (0.3 * q @ k.mT + POSITIONS).view(2, 2, 3, 5, 5) + MASK[None, :, None]
    return scores.view(4, 3, 5, 5).softmax(-1) @ v


def by_columns(x):
    q, k, v = parts(x.flatten(0, 1), 4, 20)
    return v.mT @ (k @ q[:, :4].mT + SKEWED).softmax(1)


def with_map_kept(x):
    q, k, v = parts(x)
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights[..., :1]


def by_einsum(x):
    q, k, v = parts(x)
    return torch.einsum("bhij,bhjd->bihd", (torch.einsum("b h i d, b h j d -> b h i j", q, k) / 3).softmax(-1), v)


def filled(x, value, axis=-1):
    q, k, v = parts(x)
    weights = (q @ k.mT).masked_fill(HIDDEN, value).softmax(axis)
    return (weights if axis == -1 else weights.mT) @ v


HIDDEN = torch.ones(5, 5).triu(2).bool()
ATTENTIONS = {
    "by einsum": (by_einsum, 1),
    "filled with infinity": (lambda x: filled(x, -torch.inf), 1),
    "filled, by columns": (lambda x: filled(x, -1e9, -2), 1),
    "a mask of -1e9": (lambda x: F.scaled_dot_product_attention(*parts(x), HIDDEN * -1e9), 1),
    "narrow heads": (lambda x: plain(*parts(x)), 1),
    "rank 3": (lambda x: plain(*parts(x.flatten(0, 1), 16, 16)), 1),
    "rank 5, wide values": (lambda x: plain(*parts(x.view(2, 2, 3, 5, 32), 16, 30)), 1),
    "torch's own": (lambda x: F.scaled_dot_product_attention(*parts(x), POSITIONS), 1),
    "two softmaxes": (both_ways, 2),
    "shifted windows": (shifted_windows, 1),
    "by columns": (by_columns, 1),
}
LEFT_ALONE = {
    "fuses already": lambda x: plain(*parts(x, 16, 16)),
    "too wide": lambda x: plain(*(t.repeat(1, 1, 1, 30) / 5 for t in parts(x))),
    "map is needed": with_map_kept,
    "sums over the other axis": lambda x: (x[..., :10] @ x[..., 10:20].mT).softmax(-2) @ x[..., 20:],
}


@pytest.fixture(scope="module")
def attentions():
    return Traced({name: form for name, (form, _) in ATTENTIONS.items()} | LEFT_ALONE, 4, 3, 5, 32)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_comes_out_in_the_form_that_fuses(attentions, name):
    model = attentions.rewritten(name)
    structure = Structure(model)
    assert operators(model)["Softmax"] == ATTENTIONS[name][1] == operators(model)["MatMul"] / 2
    for softmax in (node for node in model.graph.node if node.op_type == "Softmax"):
        first, (last,) = structure.producer[softmax.input[0]], structure.consumers[softmax.output[0]]
        while first.op_type in ("Add", "Where"):
            first = structure.producer[first.input[-1 if first.op_type == "Where" else 0]]
        assert first.op_type == last.op_type == "MatMul"
        q, v = structure.shapes[first.input[0]], structure.shapes[last.input[1]]
        assert len(q) == len(v) == 4 and q[3] == v[3] and q[3] in (16, 24, 32)
    assert all(onnx.numpy_helper.to_array(tensor).min() > -65504 for tensor in model.graph.initializer)
    assert rewrite(model) == model


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_other_attention_stays(attentions, name):
    assert rewrite(attentions.graph(name)) == attentions.graph(name)

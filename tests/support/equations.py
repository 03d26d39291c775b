"""DIFFSSR's equations in NumPy, a window and a strip at a time, on weights under the authors' names.

It shares no code with the model, and is itself held to the published layout's outputs where those are at hand.
"""

import itertools
import math

import numpy as np

MEAN = np.array([0.4488, 0.4371, 0.4040])


def random_state(scale, c=12, heads=2, window=4, blocks=2, layers=2):
    """Weights in which every branch counts."""
    shapes = {"conv_first": (c, 3, 3, 3), "patch_embed.norm": (c,), "norm": (c,), "conv_after_body": (c, c, 3, 3)}
    shapes |= {"conv_before_upsample.0": (64, c, 3, 3), "conv_last": (3, 64, 3, 3)}
    shapes |= {f"upsample.{2 * i}": (256, 64, 3, 3) for i in range(scale // 2)}
    bare = {}
    for block, layer in itertools.product(range(blocks), range(layers)):
        at = f"layers.{block}.residual_group.blocks.{layer}."
        shapes[f"layers.{block}.conv"] = (c, c, 3, 3)
        shapes |= {at + name: (c,) for name in ("norm1", "norm2", "scam_layer.norm")}
        shapes |= {f"{at}attn.{name}_proj": (c, c) for name in "qkv"}
        shapes |= {f"{at}scam_layer.{view}_proj{i}": (c, c, 1, 1) for view in "lr" for i in "12"}
        shapes |= {at + "mlp.fc1": (2 * c, c), at + "mlp.fc2": (c, 2 * c)}
        bare |= {f"{at}attn.lambda_{name}": (c // heads // 2,) for name in ("q1", "k1", "q2", "k2")}
        bare |= {f"{at}scam_layer.{name}": (1, c, 1, 1) for name in ("beta", "gamma")}
        bare[at + "attn.relative_position_bias_table"] = ((2 * window - 1) ** 2, 2 * heads)
        bare[at + "attn.out_proj.weight"] = (c, c)
    normal = np.random.default_rng(scale).normal
    state = {name: normal(0, 0.4, shape) for name, shape in bare.items()}
    for name, shape in shapes.items():
        weight = normal(0, math.prod(shape[1:]) ** -0.5, shape) if shape[1:] else normal(1, 0.1, shape)
        state |= {f"{name}.weight": weight, f"{name}.bias": normal(0, 0.1, shape[0])}
    return {name: tensor.astype(np.float32) for name, tensor in state.items()}


def upscale(state, views, strip=4):
    """[view, H, W, RGB] in [0, 1], to the same at the network's scale."""
    window = (math.isqrt(len(state["layers.0.residual_group.blocks.0.attn.relative_position_bias_table"])) + 1) // 2
    _, h, w, _ = views.shape
    padded = np.pad(views, ((0, 0), (0, -h % window), (0, -w % window), (0, 0)), "reflect")
    shallow = convolve(padded - MEAN, within(state, "conv_first"))
    x = layer_norm(shallow, within(state, "patch_embed.norm"))
    for block in numbered(state, "layers"):
        y = x
        for i, layer in enumerate(numbered(block, "residual_group.blocks")):
            shift = window // 2 if i % 2 and min(y.shape[1:3]) > window else 0
            y = y + differential(layer_norm(y, within(layer, "norm1")), within(layer, "attn"), window, shift)
            y = sscam(y, within(layer, "scam_layer"), strip, strip // 2 if i % 2 else 0)
            hidden = linear(layer_norm(y, within(layer, "norm2")), within(layer, "mlp.fc1"))
            y = y + linear(hidden * (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2, within(layer, "mlp.fc2"))
        x = x + convolve(y, within(block, "conv"))
    deep = convolve(layer_norm(x, within(state, "norm")), within(state, "conv_after_body"))
    y = convolve(deep + shallow, within(state, "conv_before_upsample.0"))
    y = np.maximum(y, 0.01 * y)
    for step in filter(None, (within(state, "upsample.0"), within(state, "upsample.2"))):
        y, h, w = convolve(y, step), 2 * h, 2 * w
        y = y.reshape(*y.shape[:3], -1, 2, 2).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2 * y.shape[1], -1, 64)
    return (convolve(y, within(state, "conv_last")) + MEAN)[:, :h, :w]


def differential(x, p, window, shift):
    table, (_, h, w, c) = p["relative_position_bias_table"], x.shape
    d, out = c // table.shape[1], np.zeros_like(x)
    weight = math.exp(p["lambda_q1"] @ p["lambda_k1"]) - math.exp(p["lambda_q2"] @ p["lambda_k2"]) + 0.8
    dy, dx = np.divmod(np.arange(window**2), window)
    bias = table[(dy[:, None] - dy + window - 1) * (2 * window - 1) + dx[:, None] - dx + window - 1]
    for view, top, left in itertools.product(
        range(2), range(shift, h + shift, window), range(shift, w + shift, window)
    ):
        side = 2 * (top + dy >= h) + (left + dx >= w)
        place = view, (top + dy) % h, (left + dx) % w
        q, k = (linear(x[place], within(p, name)).reshape(window**2, -1, d) for name in ("q_proj", "k_proj"))
        v = linear(x[place], within(p, "v_proj")).reshape(window**2, -1, 2 * d)
        mask = -100 * (side[:, None] != side)
        maps = [softmax(q[:, m] @ k[:, m].T / d**0.5 + bias[:, :, m] + mask) for m in range(table.shape[1])]
        heads = [(maps[2 * i] - weight * maps[2 * i + 1]) @ v[:, i] for i in range(v.shape[1])]
        heads = [0.2 * head / np.sqrt((head**2).mean(-1, keepdims=True) + 1e-5) for head in heads]
        out[place] = np.hstack(heads) @ p["out_proj.weight"].T
    return out


def sscam(x, p, strip, shift):
    x = layer_norm(x, within(p, "norm"))
    out, (_, h, w, c) = x.copy(), x.shape
    for top in range(0, h, strip):
        rows = (np.arange(top, min(top + strip, h)) + shift) % h
        left, right = x[:, rows].reshape(2, -1, c)
        scores = linear(left, within(p, "l_proj1")) @ linear(right, within(p, "r_proj1")).T / c**0.5
        out[0, rows] += p["beta"].ravel() * (softmax(scores) @ linear(right, within(p, "r_proj2"))).reshape(-1, w, c)
        out[1, rows] += p["gamma"].ravel() * (softmax(scores.T) @ linear(left, within(p, "l_proj2"))).reshape(-1, w, c)
    return out


def within(state, name):
    return {key.removeprefix(f"{name}."): tensor for key, tensor in state.items() if key.startswith(f"{name}.")}


def numbered(state, name):
    return itertools.takewhile(bool, (within(state, f"{name}.{i}") for i in itertools.count()))


def linear(x, p):
    return x @ p["weight"].reshape(len(p["bias"]), -1).T + p["bias"]


def convolve(x, p):
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
    return linear(patches.reshape(*x.shape[:3], -1), p)


def layer_norm(x, p):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["weight"] + p["bias"]


def softmax(scores):
    raised = np.exp(scores - scores.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)

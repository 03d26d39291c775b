"""Graphs and bundles that keep our contract and cost nothing, for tests in which the model is not the point."""

from dataclasses import replace

import onnx.parser

from diffssr.core.pair import Size
from diffssr.formats import bundle as bundles
from diffssr.formats.graph import IR_VERSION, OPSET, GraphSpec, Origin
from diffssr.formats.reference import Reference, output_crops
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph, write_graph
from tests.support.making import noise_pair

TOY = GraphSpec(Size(16, 8), 2, "fp16", "uint8", Origin("toy", "0" * 64, 0), activation_bytes=10**7)


def toy_graph(path, **fields):
    """It repeats pixels, and adds a little of each input beside the pair, so that a wrong one shows."""
    spec = replace(TOY, **fields)
    extras = spec.default_inputs()
    inputs = "".join(f", float{list(tensor.shape)} {name}" for name, tensor in extras.items())
    sums = "".join(
        f"a{i} = Abs({name})\n m{i} = ReduceMax<keepdims=0>(a{i})\n x{i + 1} = Add(x{i}, m{i})\n"
        for i, name in enumerate(extras)
    )
    text = f"""<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
    toy (uint8{list(spec.shape())} stereo{inputs}) => (uint8{list(spec.shape(2))} upscaled)
    <float[4] scales = {{1, 2, 2, 1}}, float black = {{0}}, float white = {{255}}> {{
        views = Cast<to=1>(stereo)
        x0 = Resize(views, "", scales)
        {sums}
        clipped = Clip(x{len(extras)}, black, white)
        upscaled = Cast<to=2>(clipped)
    }}"""
    write_graph(path, onnx.parser.parse_model(text), spec)
    return path


def toy_bundle(folder, variants=bundles.VARIANTS, **fields):
    folder.mkdir()
    kinds = {"int8": {"precision": "int8"}, "fp16": {}, "unfused": {"fused": False}}
    graphs = {name: read_graph(toy_graph(folder / f"{name}.onnx", **fields, **kinds[name])) for name in variants}
    with OnnxRunner(*graphs[variants[0]]) as runner:
        runner.bind(runner.spec.probe_inputs())
        crops = output_crops(runner(Reference(tile := noise_pair(16, 8), {}).probe(runner.spec)))
    Reference(tile, {"pytorch": crops, "int8": crops}).save(folder / bundles.REFERENCE)
    bundles.write_manifest(folder, {name: spec for name, (_, spec) in graphs.items()}, {})
    return folder

"""What the shipped INT8 ranges lose against FP16, in ONNX Runtime, as Markdown. It needs no host.

python -m tests.benchmarks.int8 TEST_SET [MODEL ...]

A camera model is scored with `eval --damage` too. The last column is how far another order of rounding moves the INT8
graph on the picture that checks an engine, with and without a rig's grids. A device asks for 48 dB.
"""

import sys

from diffssr import evaluate, load_runner
from diffssr.calibration.shipped import INT8_MODELS, int8_graph
from diffssr.core.pair import Size
from diffssr.evaluation.parity import against_reference
from diffssr.evaluation.reference import make_reference
from diffssr.formats import shipped
from diffssr.formats.graph import read_graph_spec
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner

HEAD = "Model", "Input", "FP16, dB", "INT8, dB", "Loss, dB", "Engine's check, dB"


def score(name, variant, dataset, damage):
    with load_runner(name, backend="onnxruntime", variant=variant) as runner:
        return evaluate(runner, dataset, damage=damage).mean["psnr"]


def check(name, grids):
    graph = int8_graph(*pinned(shipped.graph(name), Size(256, 152), grids=grids))
    parity = against_reference(name, OnnxRunner(*graph), make_reference(*graph))
    return f"{parity.psnr:.1f}" + "".join(f" (fails: {reason})" for reason in parity.reasons)


def main(dataset, *names):
    print("|", " | ".join(HEAD), "|\n" + "|---" * len(HEAD) + "|", flush=True)
    for name in names or INT8_MODELS:
        checks = f"{check(name, False)}, {check(name, True)}"
        for damage in (False, True) if read_graph_spec(shipped.graph(name)).noise_input else (False,):
            fp16, int8 = (score(name, variant, dataset, damage) for variant in ("fp16", "int8"))
            kind = "damaged" if damage else "clean"
            print(f"| `{name}` | {kind} | {fp16:.2f} | {int8:.2f} | {fp16 - int8:.3f} | {checks} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

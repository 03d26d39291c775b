"""Export a model to ONNX, and check the file against PyTorch."""

import argparse

import diffssr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a shipped name such as rt-x2, or a checkpoint")
parser.add_argument("size", help="one view's input, such as 640x360")
parser.add_argument("output", help="the .onnx to write")
args = parser.parse_args()

try:
    diffssr.export_onnx(args.model, args.size, args.output)
    (check,) = diffssr.verify_artifact(args.output).checks
except diffssr.DiffssrError as error:
    parser.exit(error.exit_code, f"{error}\n")
print(f"{args.output} {check.status} on {check.backend}.", *check.reasons)
parser.exit(check.status != "passed")

"""Build a TensorRT engine, and check it against PyTorch if its GPU is here."""

import argparse

import diffssr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph", help="an .onnx from export_onnx.py")
parser.add_argument("output", help="the .engine to write")
parser.add_argument("--sm", type=int, help="compile for a desktop GPU that is not here, such as 86")
args = parser.parse_args()

try:
    path, info = diffssr.build_engine(args.graph, args.output, sm=args.sm)
    status = info.status if args.sm else diffssr.verify_artifact(path).checks[0].status
except diffssr.DiffssrError as error:
    parser.exit(error.exit_code, f"{error}\n")
print(f"{path} for {info.target}: {status}.")
parser.exit(status == "failed")

"""Upscale a stereo feed. The loop's body is where your own code goes."""

import argparse

import diffssr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="csi, usb, a URL, a GStreamer pipeline, a side-by-side video or a folder")
parser.add_argument("--model", help="a shipped name, a bundle or an engine")
parser.add_argument("--rig", action="append", default=[], help="the camera's rig file")
args = parser.parse_args()

try:
    with diffssr.open_stream(args.source, model=args.model, rig=args.rig) as stream:
        for frame in stream:
            print(f"pair {frame.sequence} at {frame.left_time:.3f} s: two views of {frame.pair.size}")
        print(stream.summary())
except diffssr.DiffssrError as error:
    parser.exit(error.exit_code, f"{error}\n")

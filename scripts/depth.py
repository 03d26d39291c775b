"""From raw stereo frames to depth in metres and a point cloud, for each pair."""

import argparse
from pathlib import Path

import cv2
import numpy as np

import diffssr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="anything that `diffssr stream` takes")
parser.add_argument("output", type=Path, help="a new folder, for NNNNNN.npy (depth) and NNNNNN.ply (points)")
parser.add_argument("--rig", action="append", default=[], help="the camera's rig file; a bag may hold its own")
parser.add_argument("--baseline", type=float, help="in mm, if the rig's unit is unclear")
parser.add_argument("--model", help="a shipped name, a bundle or an engine")
parser.add_argument("--nearest", type=float, default=0.5, help="the least depth to look for, in metres")
args = parser.parse_args()
if not args.nearest > 0 or args.output.exists():
    parser.error("--nearest must be positive, and the output must be a new folder")

PLY = "ply\nformat binary_little_endian 1.0\nelement vertex {}\n{}end_header\n"
POINT = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])
PROPERTIES = ("float x", "float y", "float z", "uchar red", "uchar green", "uchar blue")

try:
    with diffssr.open_stream(args.source, model=args.model, rig=args.rig, baseline_mm=args.baseline) as stream:
        for frame in stream:
            if frame.Q is None:
                parser.error("depth needs a --rig, and --baseline if its unit is unclear")
            left, right, q = frame.pair.left, frame.pair.right, frame.Q
            # Q's last row turns a disparity into the focal length over the depth.
            least = int(-q[3, 3] / q[3, 2])
            span = min(q[2, 3] / q[3, 2] / args.nearest, left.shape[1] / 2)
            matcher = cv2.StereoSGBM.create(
                least,
                16 * int(span / 16 + 1),
                5,
                P1=600,
                P2=2400,
                uniquenessRatio=10,
                speckleWindowSize=100,
                speckleRange=2,
            )
            disparity = matcher.compute(left, right).astype(np.float32) / 16
            points, found = cv2.reprojectImageTo3D(disparity, q), disparity >= least + 1

            cloud = np.empty(np.count_nonzero(found), POINT)  # in the rectified left frame: x right, y down, z ahead
            cloud["position"], cloud["colour"] = points[found], left[found]
            header = PLY.format(len(cloud), "".join(f"property {name}\n" for name in PROPERTIES))
            args.output.mkdir(parents=True, exist_ok=True)
            (args.output / f"{frame.sequence:06d}.ply").write_bytes(header.encode() + cloud.tobytes())
            np.save(args.output / f"{frame.sequence:06d}.npy", np.where(found, points[..., 2], np.nan))
            print(f"pair {frame.sequence}: {len(cloud)} points")
except diffssr.DiffssrError as error:
    parser.exit(error.exit_code, f"{error}\n")

"""Stands in for gst-launch-1.0 on a Jetson with an IMX219.

It prints what NVIDIA's element prints for a small size, then runs the real gst-launch with a test pattern in the
element's place. Sensor 0 is red and 1 is blue.
Its folder holds `calls`, a line for each run, and may hold `absent` (no camera) or `short` (one run ends early).
"""

import os
import re
import sys
from pathlib import Path

MODES = [(3264, 2464, 21), (3264, 1848, 28), (1920, 1080, 30), (1640, 1232, 30), (1280, 720, 60)]
folder, real, text = Path(sys.argv[1]), sys.argv[2], " ".join(sys.argv[3:])
with (folder / "calls").open("a") as calls:
    print(os.getpid(), text, file=calls)
if (folder / "absent").exists():
    print("Error generated. /dvs/gstnvarguscamerasrc.cpp, execute:751 No cameras available", file=sys.stderr)
    sys.exit(print('Got EOS from element "pipeline0".'))
print("GST_ARGUS: Available Sensor modes :")
for width, height, fps in MODES:
    print(
        f"GST_ARGUS: {width} x {height} FR = {fps - 1e-6:f} fps Duration = {10**9 // fps} ; Analog Gain range min 1.0\n"
    )
chosen = re.search(r"sensor-mode=(\d+)", text)
print(f"GST_ARGUS: Running with following settings:\n   Camera mode  = {chosen[1] if chosen else 4} ", flush=True)
source = f"videotestsrc is-live=true pattern={'blue' if 'sensor-id=1' in text else 'red'} "
if (folder / "short").exists():
    (folder / "short").unlink()
    source += "num-buffers=3 "
text = re.sub(r"nvarguscamerasrc[^!]*", source, text.replace("(memory:NVMM)", ""))
os.execv(real, [real, *re.sub(r"nvvidconv[^!]*", "videoconvert ", text).split()])

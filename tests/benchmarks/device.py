"""The memory and the time that a device needs to compute a shipped model's references, before its first engine.

python -m tests.benchmarks.device [MODEL] [WxH]
"""

import os
import resource
import sys
import tempfile
import time

sys.modules["torch"] = None

from diffssr.core.pair import Size  # noqa: E402
from diffssr.runtime import cached  # noqa: E402
from diffssr.runtime.models import resolve  # noqa: E402
from diffssr.runtime.opened import Form  # noqa: E402


def main(name="cam-x2", size="848x480"):
    model = resolve(name)
    for variant in (variant for variant in ("fp16", "int8") if variant in model.variants):
        start = time.process_time()
        cached.graph_bundle(model.graph(Form(Size.of(size), grids=True), variant))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(f"{variant}: {time.process_time() - start:.0f} s of CPU time, {peak / 1e9:.2f} GB at the peak so far")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DIFFSSR_CACHE"] = scratch
        main(*sys.argv[1:])

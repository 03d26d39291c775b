"""rt-x2's time and memory on large pictures, and with a benchmark set as the argument, what half-size tiles lose."""

import resource
import sys
import time

from diffssr import evaluate, load_runner
from diffssr.core.pair import Size, fill
from diffssr.data.samples import sample_pair
from diffssr.model import checkpoint
from diffssr.model.runner import TorchRunner
from diffssr.runtime.tiling import TiledRunner


class HalfTiles(TiledRunner):
    def __call__(self, pair):
        self.inner.size = Size(pair.size.width // 2, pair.size.height // 2)
        return super().__call__(pair)


runner = load_runner("rt-x2")
if sys.argv[1:]:
    for name, candidate in (("whole", runner), ("tiled", HalfTiles(TorchRunner(checkpoint.load("rt-x2").network)))):
        scores = evaluate(candidate, sys.argv[1], stereo_gain=True).mean
        print(f"{name}: {scores['psnr']:.3f} dB, stereo gain {scores['stereo_gain']:.3f}")
else:
    for size in (Size(1280, 720), Size(4048, 2277)):
        pair, start = fill(sample_pair(), size), time.process_time()
        runner(pair)
        each, peak = (
            (time.process_time() - start) / size.width / size.height,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        print(f"{size}: {1e6 * each:.1f} us of CPU time a pixel, peak memory {peak / 1e6:.2f} GB")

"""Peak memory of `diffssr stream BAG -o out.mcap --keep-topics`, on a bag and on one ten times as long.

python -m tests.benchmarks.bags
"""

import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

PAIRS = (100, 1000)
KINDS = ("in.mcap", "in.db3", "in.bag", "cut.mcap")


def record(path, count):
    from diffssr.data.samples import sample_pair
    from tests.support import bags

    ros, pair = bags.Messages(1 if path.suffix == ".bag" else 2), sample_pair().crop(200, 100, 160, 120)

    def messages():
        for i in range(count):
            yield from ros.camera([pair], first=i)
            yield from (("/imu", ros.imu(bags.START + i * bags.STEP + j * bags.STEP // 10)) for j in range(10))

    bags.write(path, messages())
    if path.stem == "cut":
        os.truncate(path, path.stat().st_size * 99 // 100)


def peak_mb(name, count):
    with tempfile.TemporaryDirectory() as folder:
        bag = Path(folder, name)
        # Elsewhere, as a child's peak starts at its parent's.
        recorder = get_context("spawn").Process(target=record, args=(bag, count))
        recorder.start()
        recorder.join()
        command = ["stream", bag, "--model", "bicubic-x2", "-o", Path(folder, "out.mcap"), "--keep-topics"]
        process = subprocess.Popen([sys.executable, "-m", "diffssr", *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1000


if __name__ == "__main__":
    for kind in KINDS:
        short, long = (peak_mb(kind, count) for count in PAIRS)
        print(f"{kind}: {short:.0f} MB for {PAIRS[0]} pairs, {long:.0f} MB for {PAIRS[1]}")
        assert long < 1.1 * short

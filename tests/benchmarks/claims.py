"""The paper's two claims at small size. Arguments: the training set, the test set and a folder for the runs."""

import sys
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from diffssr import load_runner, train_model
from diffssr.data.degradation import Degradation
from diffssr.data.footage import Footage
from diffssr.data.samples import trimmed
from diffssr.evaluation.metrics import pair_psnr

VARIANTS = {"sscam": {"strip": 4}, "plain": {"strip": 4, "differential": False}, "scam": {"strip": 1}}
training, test, runs = map(Path, sys.argv[1:])
hrs = [trimmed(pair) for _, pair in Footage(test)]

for name, settings in VARIANTS.items():
    trained = (
        train_model("rt-x2", training, runs / f"{name}-{seed}", steps=2000, seed=seed, **settings) for seed in range(3)
    )
    runners = [load_runner(run.checkpoint) for run in trained]
    for rows in (0,) if name == "plain" else (0, 1, 2, 4):
        cases = [Degradation(rows=rows).apply(hr, 2, np.random.default_rng(0)) for hr in hrs]
        scores = [fmean(pair_psnr(runner(lr), hr) for lr, hr in cases) for runner in runners]
        print(f"{name}, shifted {rows} rows: {fmean(scores):.3f} +- {stdev(scores):.3f} dB", flush=True)

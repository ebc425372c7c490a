"""DelayedLSTM at the classic size: the time of a one-frame push, and the memory of a long prediction."""

import time

import numpy as np

import keras_seq as ks
from benchmarks._timing import interleaved, peak_memory

if __name__ == "__main__":
    model = ks.models.DelayedLSTM(28, 8, 60, 20)
    frames = np.random.default_rng(0).standard_normal((1_000_000, 28), "float32")
    stream = model.stream()
    print(f"A one-frame push: {interleaved({'': lambda: stream.push(frames[:1])}, 9, 1000)[''] * 1e3:.3f} ms")
    model.predict(frames[:20_000])
    before, start = peak_memory(), time.perf_counter()
    outputs = model.predict(frames)
    print(
        f"A million frames: {time.perf_counter() - start:.1f} s. Peak memory rose by {peak_memory() - before:.0f} MB, "
        f"and the output is {outputs.nbytes / 2**20:.0f} MB."
    )

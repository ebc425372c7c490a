"""How long `fit` takes with `max_minutes`, while other processes keep every core busy.

`python -m benchmarks.time_limit [CASE ...]`
"""

import contextlib
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import keras_seq as ks

SECONDS = 30
OPTIONS = {"max_minutes": SECONDS / 60, "random_state": 0, "verbose": 0}


def signals(rng):
    return ks.estimators.SignalClassifier(**OPTIONS), *ks.datasets.make_signals(10_000, length=500)


def long_signals(rng):
    return ks.estimators.SignalClassifier(**OPTIONS), *ks.datasets.make_signals(4000, length=2000)


def thousand_classes(rng):
    y = np.arange(8000) % 1000
    shapes = rng.normal(size=(1000, 64))
    return ks.estimators.SignalClassifier(**OPTIONS), shapes[y] + rng.normal(size=(len(y), 64)), y


def _recording(rng, frames, noise):
    x = rng.normal(size=(frames, 3))
    filtered = pd.DataFrame(x).ewm(alpha=0.1).mean().to_numpy()
    y = np.tanh(3 * filtered[:, 0] * filtered[:, 1] + filtered[:, 2])
    return x, y + noise * rng.normal(size=frames)


def recording(rng):
    return ks.estimators.SequenceRegressor(**OPTIONS), *_recording(rng, 100_000, 0.001)


def short_recording(rng):
    return ks.estimators.SequenceRegressor(**OPTIONS), *_recording(rng, 5000, 0.2)


def frame_labels(rng):
    x, y = _recording(rng, 50_000, 0.01)
    return ks.estimators.SequenceClassifier(**OPTIONS), x, pd.qcut(y, 1000, labels=False)


def clicks(rng):
    rows = 200_000
    table = pd.DataFrame({f"id{i}": rng.zipf(1.3, rows) % (10 * 2**i) for i in range(12)})
    logits = np.sin(table["id3"]) + np.sin(table["id5"] * table["id1"]) - 1
    y = rng.random(rows) < 1 / (1 + np.exp(-logits))
    return ks.estimators.ClickClassifier(**OPTIONS), "v" + table.astype(str), y


def forecasts(rng):
    series, steps = np.divmod(np.arange(2000 * 200), 200)
    sales = 20 + 5 * np.sin(2 * np.pi * steps / 12 + series) + rng.normal(size=len(steps))
    table = pd.DataFrame({"store": series, "step": steps, "sales": sales})
    return ks.estimators.Forecaster(12, time="step", by="store", **OPTIONS), table, "sales"


CASES = {
    case.__name__: case
    for case in (signals, long_signals, thousand_classes, recording, short_recording, frame_labels, clicks, forecasts)
}


@contextlib.contextmanager
def busy_cores():
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


def measure(name):
    estimator, x, y = CASES[name](np.random.default_rng(0))
    start = time.perf_counter()
    estimator.fit(x, y)
    seconds = time.perf_counter() - start
    members = ", ".join(f"{row.name} {row.seconds:.0f} s" for row in estimator.members_.itertuples())
    loss = estimator.held_out_["loss"]
    print(f"    {name:<18}{seconds:5.0f} s {seconds / SECONDS:5.2f}x   loss {loss:.3f}   {members}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"fit with a limit of {SECONDS} s, on busy cores")
    with busy_cores():
        for name in sys.argv[1:] or CASES:
            measure(name)

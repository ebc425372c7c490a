"""The signal estimators with their defaults, as the mean of three seeds, beside aeon's MiniRocket.

`python -m benchmarks.signals [ucr] [minirocket] [others] [ford_a] [speed] [bank] [repeats] [large]`

Give `large` a process of its own, since it reports the peak of memory.
"""

import gc
import sys
import time

import keras
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import keras_seq as ks
from benchmarks import _real_data
from benchmarks._timing import interleaved, peak_memory, report


def read(pattern):
    train = ks.data.read_ucr(_real_data.folder() / pattern.format("TRAIN"))
    return train, ks.data.read_ucr(_real_data.folder() / pattern.format("TEST"), train.classes)


def timed(fit, *data):
    wall, cpu = time.perf_counter(), time.process_time()
    return fit(*data), {"seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - cpu}


def ours(train, test, seed):
    if train.classes is None:
        model, times = timed(ks.estimators.SignalRegressor(random_state=seed, verbose=0).fit, train.x, train.y)
        return {"RMSE": root_mean_squared_error(test.y, model.predict(test.x)), **times}
    model, times = timed(ks.estimators.SignalClassifier(random_state=seed, verbose=0).fit, train.x, train.y)
    chances = model.predict_proba(test.x)
    loss = log_loss(test.y, chances, labels=model.classes_)
    return {"accuracy": np.mean(chances.argmax(axis=1) == test.y), "log loss": loss, **times}


def peer(train, test, seed):
    """`MiniRocketClassifier`'s pipeline, and the same with each of scikit-learn's calibrations around its head."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    bank = MiniRocket(random_state=seed, n_jobs=2)
    head = make_pipeline(StandardScaler(with_mean=False), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    x, times = timed(bank.fit_transform, train.x.swapaxes(1, 2))
    head, more = timed(head.fit, x, train.y)
    x_test, folds = bank.transform(test.x.swapaxes(1, 2)), min(5, np.bincount(train.y).min())
    results = {"accuracy": head.score(x_test, test.y)}
    for method in ("sigmoid", "temperature"):
        chances = CalibratedClassifierCV(head, method=method, cv=folds).fit(x, train.y).predict_proba(x_test)
        chances = normalize(chances.astype("float64"), "l1")
        results[f"log loss, {method}"] = log_loss(test.y, chances, labels=head.classes_)
    return {**results, **{name: times[name] + more[name] for name in times}}


def over_seeds(measure, pattern):
    train, test = read(pattern)
    runs = pd.DataFrame([measure(train, test, seed) for seed in range(3)])
    means = ", ".join(f"{name} {value:.4f}" for name, value in runs.mean().items())
    print(f"    {pattern.format('*'):<46}{means}   {runs.iloc[:, 0].round(4).tolist()}", flush=True)
    return runs.mean()


def over_archive(measure):
    published = pd.read_csv(_real_data.folder() / "ucr/published.csv", index_col="name")
    results = pd.DataFrame([over_seeds(measure, f"ucr/{name}_{{}}.tsv") for name in published.index])
    print("    mean", results.mean().round(4).to_dict(), "published", published.mean().round(4).to_dict(), flush=True)


def ucr():
    over_archive(ours)


def minirocket():
    over_archive(peer)


def others():
    over_seeds(ours, "japanese_vowels/JapaneseVowels_{}.ts")
    over_seeds(ours, "covid/Covid3Month_{}.ts")


def ford_a():
    over_seeds(ours, "ford_a/FordA_{}.tsv")


def speed():
    x, y = ks.datasets.make_signals(500, length=500)
    for seed in range(3):
        model, times = timed(ks.estimators.SignalClassifier(random_state=seed, verbose=0).fit, x, y)
        print("    500 signals of 500 steps", pd.Series(times).round(1).to_dict(), flush=True)
    seconds = [timed(model.predict, x[:1])[1]["seconds"] for _ in range(21)]
    print(f"    one signal: {seconds[0]:.1f} s for the first prediction, then {1e3 * np.median(seconds):.0f} ms")


def bank():
    from aeon.transformations.collection.convolution_based import MiniRocket

    x = np.random.default_rng(0).standard_normal((512, 500, 1), "float32")
    layer, rocket = ks.layers.KernelBank(), MiniRocket(n_jobs=2).fit(x.swapaxes(1, 2))
    layer.adapt(x)
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    candidates = {
        "keras_seq": lambda: [model.predict_on_batch(batch) for batch in np.split(x, 32)],
        "MiniRocket": lambda: rocket.transform(x.swapaxes(1, 2)),
    }
    report("The features of 512 signals of 500 steps", interleaved(candidates, rounds=3))


def repeats():
    x, y = ks.datasets.make_signals(20, length=16)
    for number in range(1, 101):
        ks.estimators.SignalClassifier(random_state=number, verbose=0).fit(x, y).predict(x)
        gc.collect()
        if number in (1, 10, 50, 100):
            print(f"    after {number} fits: peak {peak_memory():.0f} MB", flush=True)


def large():
    x, y = np.empty((102_000, 500, 2), "float32"), np.empty(102_000, "int32")
    for start in range(0, len(x), 2000):  # Made at once, they would set the peak themselves.
        x[start : start + 2000], y[start : start + 2000] = ks.datasets.make_signals(2000, 500, noise=4, seed=start)
    model, times = timed(ks.estimators.SignalClassifier(max_minutes=10, random_state=0).fit, x[2000:], y[2000:])
    print(model.members_)
    print("    100,000 signals of 500 steps", pd.Series(times).round().to_dict(), f"peak {peak_memory():.0f} MB")
    print(f"    test accuracy {model.score(x[:2000], y[:2000]):.4f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["ucr", "minirocket", "others", "ford_a", "speed", "bank", "repeats", "large"]:
        print(name, flush=True)
        globals()[name]()

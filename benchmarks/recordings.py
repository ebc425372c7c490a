"""The estimators for recordings, with default arguments, as the mean of three seeds.

`python -m benchmarks.recordings [silverbox] [wiener_hammerstein] [emps] [short] [sweep] [debutanizer] [cmapss]`,
and so `arctic` and `vowels`
"""

import sys
import time

import keras
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import RidgeCV

import keras_seq as ks
from benchmarks import _real_data
from benchmarks.quality import over_seeds

TRAINING = slice(40650, 105712)
# Units, window and steps.
BEST = (32, 300, 1000)


def millivolts(model):
    inputs, outputs = _real_data.silverbox()
    for name, test in _real_data.SILVERBOX_TESTS.items():
        yield f"{name}, mV", 1000 * np.sqrt(np.mean((model.predict(inputs[test]) - outputs[test])[50:] ** 2))


def timed(estimator, x, y):
    start, cpu = time.perf_counter(), time.process_time()
    estimator.fit(x, y)
    yield "seconds", time.perf_counter() - start
    yield "CPU seconds", time.process_time() - cpu


def circuit(seed, rows):
    estimator = ks.estimators.SequenceRegressor(random_state=seed, verbose=0)
    yield from timed(estimator, *(each[TRAINING][:rows] for each in _real_data.silverbox()))
    yield from millivolts(estimator)
    inputs, outputs = (each[_real_data.SILVERBOX_TESTS["multisine"]] for each in _real_data.silverbox())
    yield "in the 90% interval", coverage(estimator, inputs, outputs, 50)


def coverage(estimator, inputs, outputs, unscored):
    low, high = estimator.predict_interval(inputs)
    return np.mean(((low <= outputs) & (outputs <= high))[unscored:])


def system(seed, train, test, unscored, has_intervals=True):
    estimator = ks.estimators.SequenceRegressor(random_state=seed, verbose=0)
    yield from timed(estimator, *train)
    yield "held out", 1000 * estimator.held_out_["loss"]
    yield "test", 1000 * np.sqrt(np.mean((estimator.predict(test[0]) - test[1])[unscored:] ** 2))
    if has_intervals:
        yield "in the 90% interval", coverage(estimator, *test, unscored)


def wiener_hammerstein():
    volts = _real_data.wiener_hammerstein()
    over_seeds("SequenceRegressor on Wiener-Hammerstein, mV", system, volts[:2], volts[2:], 50)


def emps():
    """It never forgets, and has one recording to train on, so `predict_interval` refuses."""
    train = _real_data.emps("DATA_EMPS")
    over_seeds("SequenceRegressor on EMPS, mm", system, train, _real_data.emps("DATA_EMPS_PULSES"), 20, False)


def one_network(seed, rows, units, length, steps):
    inputs, outputs = (each[TRAINING][:rows] for each in _real_data.silverbox())
    model = ks.models.DelayedLSTM(1, 1, units)
    model.adapt(inputs, outputs)
    model.compile(keras.optimizers.Adam(0.01, beta_2=0.99, global_clipnorm=10.0))
    options = {"warmup": length // 3, "batch_size": 16, "shuffle": True, "seed": seed, "repeat": True, "stride": 1}
    train = ks.data.window_dataset(inputs, outputs, length, **options, drop_remainder=True)
    model.fit(train, epochs=20, steps_per_epoch=steps // 20, verbose=0, callbacks=[ks.callbacks.LearningRateDecay(0.8)])
    yield from millivolts(model)


def silverbox():
    over_seeds("SequenceRegressor on Silverbox", circuit, None)


def short():
    over_seeds("SequenceRegressor on Silverbox's first 1000 rows", circuit, 1000)
    over_seeds("DelayedLSTM with the setting that `sweep` finds best", one_network, 1000, *BEST)


def sweep():
    """The sweep tries each setting with one seed, and then gives the one that did best on the test three."""
    for rows in 1000, 4000:
        over_seeds(f"SequenceRegressor on Silverbox's first {rows} rows", circuit, rows)
        errors = {}
        for setting in [(units, length, steps) for units in (8, 32) for length in (150, 300) for steps in (1000, 4000)]:
            keras.utils.set_random_seed(0)
            errors[setting] = next(one_network(0, rows, *setting))[1]
        best = min(errors, key=errors.get)
        print("    Sweep of units, window and steps:", {key: round(float(value), 2) for key, value in errors.items()})
        over_seeds(f"DelayedLSTM with the best of them, {best}", one_network, rows, *best)


def in_windows(recordings, length):
    """Each frame with those before it. Before its start, a recording repeats its first frame."""
    padded = [np.pad(each, [(length - 1, 0), (0, 0)], "edge") for each in recordings]
    return np.concatenate(
        [
            np.lib.stride_tricks.sliding_window_view(each, length, 0).reshape(len(each) - length + 1, -1)
            for each in padded
        ]
    )


def soft_sensor(seed):
    """The test goes on where the training rows end. Ridge regression picks its penalty on five unbroken stretches."""
    x, y = _real_data.debutanizer()
    known, lags = 1600, 30
    estimator = ks.estimators.SequenceRegressor(random_state=seed, verbose=0)
    yield from timed(estimator, x[:known], y[:known])
    yield "held out", estimator.held_out_["loss"]
    yield "SequenceRegressor", np.sqrt(np.mean((estimator.predict(x) - y)[known:] ** 2))
    yield "in the 90% interval", coverage(estimator, x, y, known)
    lagged = in_windows([(x - x[:known].mean(axis=0)) / x[:known].std(axis=0)], lags)
    for name, folds in ("leave-one-out", None), ("five stretches", 5):
        ridge = RidgeCV(np.logspace(-2, 5, 15), cv=folds).fit(lagged[:known], y[:known, 0])
        yield f"ridge, {name}", np.sqrt(np.mean((ridge.predict(lagged[known:]) - y[known:, 0]) ** 2))


def cycles_left(seed):
    cap = 125
    train = _real_data.engines("train")
    targets = [np.minimum(np.arange(len(engine))[::-1], cap).astype("float32") for engine in train]
    estimator = ks.estimators.SequenceRegressor(random_state=seed, verbose=0)
    yield from timed(estimator, train, targets)
    test = _real_data.engines("test")
    truth = np.minimum(np.loadtxt(_real_data.folder() / "cmapss/RUL_FD001.txt"), cap)
    yield "held out", estimator.held_out_["loss"]
    yield "test", np.sqrt(np.mean((last_values(estimator.predict(test)) - truth) ** 2))
    low, high = map(last_values, estimator.predict_interval(test))
    yield "in the 90% interval", np.mean((low <= truth) & (truth <= high))


def last_values(recordings):
    return np.array([each[-1] for each in recordings])


def debutanizer():
    over_seeds("Debutanizer, RMSE", soft_sensor)


def cmapss():
    over_seeds("C-MAPSS FD001, RMSE in cycles", cycles_left)


def speech(seed):
    """Each seed has another of the three utterances as its test. The error is that of the standardised targets."""
    x, y = (
        [np.load(path)["data"] for path in sorted((_real_data.folder() / "arctic" / side).iterdir())]
        for side in ("X_acoustic", "Y_acoustic")
    )
    test = seed % len(x)
    inputs, targets = x[:test] + x[test + 1 :], y[:test] + y[test + 1 :]
    scale = np.concatenate(targets).std(axis=0)
    estimator = ks.estimators.SequenceRegressor(random_state=seed, verbose=0)
    yield from timed(estimator, inputs, targets)
    yield "SequenceRegressor", np.sqrt(np.mean(((estimator.predict(x[test]) - y[test]) / scale) ** 2))
    deviation = np.concatenate(inputs).std(axis=0)
    scaled = [each / np.where(deviation > 0, deviation, np.inf) for each in (*inputs, x[test])]
    for length in 1, 5, 15:
        # Each utterance is held out in turn, because neighbouring frames are nearly alike.
        first = np.arange(sum(map(len, inputs))) < len(inputs[0])
        folds = [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (first, ~first)]
        ridge = RidgeCV(np.logspace(2, 5, 7), cv=folds).fit(
            in_windows(scaled[:-1], length), np.concatenate(targets) / scale
        )
        yield (
            f"ridge on {length} frames",
            np.sqrt(np.mean((ridge.predict(in_windows(scaled[-1:], length)) - y[test] / scale) ** 2)),
        )


def joined(name, classes, rng):
    """JapaneseVowels' utterances in a random order, ten to a recording, with the speaker as each frame's label."""
    x, y, classes = ks.data.read_ucr(_real_data.folder() / f"japanese_vowels/JapaneseVowels_{name}.ts", classes)
    utterances = [(x[i][~np.isnan(x[i]).all(axis=1)], y[i]) for i in rng.permutation(len(x))]
    tens = [utterances[start : start + 10] for start in range(0, len(x), 10)]
    labels = [np.concatenate([np.full(len(frames), label) for frames, label in ten]) for ten in tens]
    return [np.concatenate([frames for frames, _ in ten]) for ten in tens], labels, classes


def speakers(seed):
    rng = np.random.default_rng(seed)
    x, y, classes = joined("TRAIN", None, rng)
    test_x, test_y, _ = joined("TEST", classes, rng)
    estimator = ks.estimators.SequenceClassifier(random_state=seed, verbose=0)
    yield from timed(estimator, x, y)
    yield "SequenceClassifier", estimator.score(test_x, test_y)
    for length in 1, 4, 8:
        boosting = HistGradientBoostingClassifier(random_state=seed).fit(in_windows(x, length), np.concatenate(y))
        yield f"boosting on {length} frames", boosting.score(in_windows(test_x, length), np.concatenate(test_y))


def arctic():
    over_seeds("Arctic, RMSE", speech)


def vowels():
    over_seeds("JapaneseVowels joined into recordings, accuracy by frame", speakers)


if __name__ == "__main__":
    known = silverbox, wiener_hammerstein, emps, short, sweep, debutanizer, cmapss, arctic, vowels
    parts = {part.__name__: part for part in known}
    for name in sys.argv[1:] or parts:
        parts[name]()

"""The held-out accuracy that `fit` reports, beside the accuracy on new data, for each kind of data that is split.

`python -m benchmarks.held_out [kinds] [subjects]`

All data is generated, and is hard enough that a leak would show: besides its class, each example has something that
only its neighbours, its copies or its subject share.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import signal

import keras_seq as ks
from benchmarks.quality import over_seeds

SEEDS = 8
LENGTH = 32
BOUT = 160


def activity_log(rng, bouts, subjects=1, labels=None):
    """Three gaits differ a little in pitch. Each subject has a pitch and a level of their own, under slow noise."""
    labels = rng.integers(3, size=bouts) if labels is None else labels
    who = np.arange(bouts) * subjects // bouts
    own_pitch, own_level = rng.normal(0, 0.08 * (subjects > 1), (2, subjects))
    pitch = np.repeat(0.6 + 0.15 * labels + own_pitch[who], BOUT)
    noise = signal.lfilter([1], [1, -0.5], rng.normal(0, 1.0, len(pitch)))
    sway = np.sin(pitch.cumsum()) + noise + 5 * own_level[who].repeat(BOUT)
    return pd.DataFrame({"subject": who.repeat(BOUT), "sway": sway, "gait": labels.repeat(BOUT)})


def windows(log, **options):
    return ks.data.windows_from_table(log, LENGTH, label="gait", columns="sway", **options)[:2]


def many_groups(rng):
    return windows(activity_log(rng, 144, 24), by="subject"), windows(activity_log(rng, 600, 200), by="subject")


def one_group_for_each_class(rng):
    log = activity_log(rng, 90, labels=np.arange(90) // 30)
    return windows(log.assign(file=log["gait"]), by="file"), windows(activity_log(rng, 300))


def overlapping_windows(rng):
    return windows(activity_log(rng, 48), stride=8), windows(activity_log(rng, 300))


def plain_array_of_neighbours(rng):
    (x, y), new = overlapping_windows(rng)
    return (np.asarray(x), y), new


def copies_of_signals(rng):
    x, y = windows(activity_log(rng, 90))
    rows = rng.permutation(np.tile(np.arange(len(y)), 3))
    return (np.asarray(x)[rows], y[rows]), windows(activity_log(rng, 300))


def one_recording(rng):
    return [(log[["sway"]], log["gait"]) for log in (activity_log(rng, 100), activity_log(rng, 300))]


def click_log(rng, rows):
    """Ads come and go, so that the past tells only a part of the future."""
    row = np.arange(rows)
    ad = row // 100 + rng.integers(0, 3, rows)
    price = rng.normal(size=rows)
    chances = 1 / (1 + np.exp(-rng.normal(0, 1.5, ad.max() + 1)[ad] - price))
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(5 * row, "min")
    return pd.DataFrame({"when": when, "ad": [f"ad {each}" for each in ad], "price": price}), rng.random(rows) < chances


def table_sorted_by_date(rng):
    frame, y = click_log(rng, 16_000)
    return (frame[:10_000], y[:10_000]), (frame[10_000:], y[10_000:])


def copies_of_rows(rng):
    frame = pd.DataFrame({name: rng.integers(0, 200, 7000).astype(str) for name in "abcde"}).radd("v")
    frame["price"] = rng.normal(size=len(frame))
    y = rng.random(len(frame)) < 1 / (1 + np.exp(-frame["price"].to_numpy()))
    rows = rng.permutation(np.tile(np.arange(2000), 3))
    return (frame.iloc[rows], y[rows]), (frame[2000:], y[2000:])


KINDS = {
    many_groups: ks.estimators.SignalClassifier,
    one_group_for_each_class: ks.estimators.SignalClassifier,
    overlapping_windows: ks.estimators.SignalClassifier,
    plain_array_of_neighbours: ks.estimators.SignalClassifier,
    copies_of_signals: ks.estimators.SignalClassifier,
    one_recording: lambda **options: ks.estimators.SequenceClassifier(members=["narrow"], **options),
    table_sorted_by_date: lambda **options: ks.estimators.ClickClassifier(["pairs"], **options),
    copies_of_rows: lambda **options: ks.estimators.ClickClassifier(["pairs"], **options),
}


def kinds():
    print(f"Accuracy, as the mean of {SEEDS} seeds: reported, on new data, and the difference with its standard error")
    for make, kind in KINDS.items():
        results = []
        for seed in range(SEEDS):
            train, new = make(np.random.default_rng(seed))
            estimator = kind(random_state=seed, verbose=0).fit(*train)
            results.append((estimator.held_out_["score"], estimator.score(*new)))
        reported, real = np.transpose(results)
        error = np.std(reported - real, ddof=1) / np.sqrt(SEEDS)
        figures = f"{reported.mean():.3f}  {real.mean():.3f}  {np.mean(reported - real):+.3f} ({error:.3f})"
        print(f"    {make.__name__.replace('_', ' '):<28}{figures}  {estimator.held_out_['how']}", flush=True)


def blend_and_banks(seed, bouts, count):
    rng = np.random.default_rng(seed)
    train = windows(activity_log(rng, bouts, count), by="subject")
    new = windows(activity_log(rng, 600, 200), by="subject")
    for name, members in {"the default": "auto", "the banks alone": ["kernels", "differences", "quantiles"]}.items():
        estimator = ks.estimators.SignalClassifier(members, random_state=seed, verbose=0).fit(*train)
        yield name, estimator.score(*new)
        if members == "auto":
            yield "the network's weight", estimator.members_.set_index("name")["weight"].get("network", 0.0)


def subjects():
    for bouts, count in (1200, 100), (1200, 30):
        title = f"Accuracy on new subjects, from {bouts * BOUT // LENGTH} windows of {count}"
        over_seeds(title, blend_and_banks, bouts, count)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The model is no better")
    for part in sys.argv[1:] or ["kinds", "subjects"]:
        {"kinds": kinds, "subjects": subjects}[part]()

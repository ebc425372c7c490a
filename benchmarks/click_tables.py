"""`ClickClassifier` with default arguments, beside CatBoost.

`python -m benchmarks.click_tables [quality] [search] [update] [planted] [latency] [scale]`
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import keras_seq as ks
from benchmarks import _real_data, tables
from benchmarks._timing import interleaved, peak_memory, report
from benchmarks.quality import over_seeds

TABLES = [*_real_data.RANDOM_TABLES, "assistments", "bank", "adult", "movielens", "movielens by time"]


def categories_of(frame):
    return [name for name in frame if name.endswith("_id") or not pd.api.types.is_numeric_dtype(frame[name])]


def boosting(seed, train, valid):
    """Returns the fitted model, and a function from a raw frame to the one that it takes."""
    import lightgbm

    kinds = {name: pd.CategoricalDtype(train[0][name].dropna().unique()) for name in categories_of(train[0])}
    genres = sorted(set(" ".join(train[0]["class"]).split())) if "class" in train[0] else []

    def typed(frame):
        known = {
            name: frame[name].where(frame[name].isin(kind.categories)).astype(kind) for name, kind in kinds.items()
        }
        flags = {f"genre{i}": frame["class"].str.contains(genre) for i, genre in enumerate(genres)}
        return frame.assign(**known, **flags)

    model = lightgbm.LGBMClassifier(
        n_estimators=5000, learning_rate=0.03, colsample_bytree=0.7, random_state=seed, verbose=-1
    )
    stop = lightgbm.early_stopping(100, verbose=False)
    return model.fit(typed(train[0]), train[1], eval_set=[(typed(valid[0]), valid[1])], callbacks=[stop]), typed


def catboost(seed, name, frame, labels):
    """Fits CatBoost's defaults, told the columns of ids and text. Returns a function from a raw frame to chances."""
    from catboost import CatBoostClassifier

    ids = list(frame) if name == "amazon_access" else categories_of(frame)

    def typed(rows):
        return rows.assign(**{each: rows[each].astype(object).fillna("").astype(str) for each in ids})

    model = CatBoostClassifier(cat_features=ids, random_seed=seed, verbose=0, allow_writing_files=False)
    model.fit(typed(frame), labels)
    return lambda rows: model.predict_proba(typed(rows))


def defaults(seed, name, frame, labels):
    options = {"time": "timestamp"} if name == "movielens by time" else {}
    return ks.estimators.ClickClassifier(**options, random_state=seed, verbose=0).fit(frame, labels).predict_proba


def quality(tables=TABLES):
    """The two take turns. The first fit of a process also loads the libraries, and is not counted."""
    candidates = {"ours": defaults, "CatBoost": catboost}
    for fit in candidates.values():
        fit(0, "titanic", *_real_data.training_and_test("titanic")[0])
    rows = []
    for name in tables:
        train, (frame, labels) = _real_data.training_and_test(name)
        for seed, (who, fit) in itertools.product(range(3), candidates.items()):
            start = time.perf_counter()
            predict = fit(seed, name, *train)
            seconds = time.perf_counter() - start
            chances = predict(frame)[:, 1]
            figures = {"AUC": roc_auc_score(labels, chances), "log loss": log_loss(labels, chances), "s": seconds}
            rows.append({"table": name, "who": who, **figures})
        means = pd.DataFrame(rows).groupby(["table", "who"], sort=False).mean().unstack()
        print(means.loc[[name]].round(4).to_string(header=name == tables[0]), flush=True)
    print("Mean:", means[["AUC", "log loss"]].mean().round(4).to_dict())
    print("Geometric mean of the seconds:", np.exp(np.log(means["s"]).mean()).round(1).to_dict())


def found_pairs(seed, rows):
    """Ten columns of 30 ids, of whose 45 pairs three are planted. The noise has the same labels, shuffled."""
    ids, clicked, pairs, _ = ks.datasets.make_clicks(rows, num_pairs=3, seed=seed)
    planted = {(str(first), str(second)) for first, second in pairs}
    options = {"members": ["additive"], "max_minutes": 0.01, "random_state": seed, "verbose": 0}
    with warnings.catch_warnings(action="ignore"):
        found = ks.estimators.ClickClassifier(**options).fit(ids, clicked).interactions_
        shuffled = np.random.default_rng(seed).permutation(clicked)
        noise = ks.estimators.ClickClassifier(**options).fit(ids, shuffled).interactions_
    is_planted = found["fields"].isin(planted)
    yield "planted among the first three", is_planted[:3].mean()
    yield "planted that are kept", found["kept"][is_planted].mean()
    yield "others that are kept", found["kept"][~is_planted].mean()
    yield "kept in noise", noise["kept"].mean()


def search():
    for rows in 2000, 20_000, 200_000:
        over_seeds(f"`interactions_` on {rows:,} generated rows", found_pairs, rows)


def updates(seed):
    """MovieLens by time: `fit` on the first 70%, `partial_fit` on the next 15%, and the AUC on the last 15%."""
    train, later, (frame, labels) = _real_data.table("movielens by time")
    ours = ks.estimators.ClickClassifier(time="timestamp", random_state=seed, verbose=0).fit(*train)
    yield "AUC before", roc_auc_score(labels, ours.predict_proba(frame)[:, 1])
    start = time.perf_counter()
    ours.partial_fit(*later)
    yield "seconds", time.perf_counter() - start
    yield "AUC after", roc_auc_score(labels, ours.predict_proba(frame)[:, 1])


def update():
    over_seeds("`partial_fit`", updates)


def planted_lists(seed, rows=30_000):
    """A click comes from the mean worth of a row's tags, or from how well the item suits the user's recent ones."""
    rng = np.random.default_rng(seed)
    worth, genre = rng.normal(size=300), rng.integers(8, size=200)
    tags = [rng.choice(300, rng.integers(1, 6), replace=False) for _ in range(rows)]
    items, tastes = rng.integers(200, size=rows), rng.integers(8, size=rows)
    histories = [rng.choice(np.flatnonzero(genre == taste), rng.integers(1, 10)) for taste in tastes]
    frame = pd.DataFrame({"item": items, "history": histories, "tags": [[f"t{i}" for i in each] for each in tags]})
    truths = {
        "tags": np.array([2 * worth[each].mean() for each in tags]),
        "history": 3.0 * (genre[items] == tastes) - 2,
    }
    for name, logits in truths.items():
        y, cut = rng.random(rows) < 1 / (1 + np.exp(-logits)), rows * 2 // 3
        ours = ks.estimators.ClickClassifier(random_state=seed, verbose=0).fit(frame[:cut], y[:cut])
        yield f"{name}, AUC", roc_auc_score(y[cut:], ours.predict_proba(frame[cut:])[:, 1])
        yield f"{name}, that of the truth", roc_auc_score(y[cut:], logits[cut:])


def planted():
    over_seeds("Generated rows whose signal lies in a list", planted_lists)


def latency():
    for name in "bank", "movielens":
        train, valid, (frame, _) = _real_data.table(name)
        ours = ks.estimators.ClickClassifier(random_state=0, verbose=0).fit(*train, validation_data=valid)
        trees, typed = boosting(0, train, valid)
        raw, ready = ([each.iloc[[i]] for i in range(100)] for each in (frame, typed(frame)))
        candidates = {
            "keras_seq": lambda ours=ours, raw=raw: [ours.predict_proba(row) for row in raw],
            "LightGBM, from typed columns": lambda trees=trees, ready=ready: [
                trees.predict_proba(row) for row in ready
            ],
        }
        report(f"One raw row of {name}", {who: seconds / 100 for who, seconds in interleaved(candidates, 7).items()})


def measure_process(folder, millions, hash_buckets, max_minutes):
    paths, start = tables.write_logs(Path(folder), millions), time.perf_counter()
    options = {"hash_buckets": hash_buckets, "max_minutes": max_minutes, "read_options": {"names": tables.NAMES}}
    ours = ks.estimators.ClickClassifier(**options, random_state=0, verbose=0).fit(paths, "label")
    print(json.dumps([time.perf_counter() - start, peak_memory(), ours.members_["name"].tolist()]))


def scale():
    print("Time and peak memory of a fit on Criteo-format files, each in a new process")
    with tempfile.TemporaryDirectory() as folder:
        tables.write_logs(Path(folder), 10)
        for setting in (1, None, 2), (10, 100_000, 5):
            call = f"from benchmarks import click_tables; click_tables.measure_process{(folder, *setting)}"
            printed = subprocess.run([sys.executable, "-c", call], stdout=subprocess.PIPE, check=True).stdout
            seconds, peak, members = json.loads(printed)
            title = "{} million rows, hash_buckets={}, max_minutes={}".format(*setting)
            print(f"    {title:<56}{seconds:6.0f} s {peak:6.0f} MB  {members}", flush=True)


if __name__ == "__main__":
    known = {part.__name__: part for part in (quality, search, update, planted, latency, scale)}
    for part in sys.argv[1:] or known:
        known[part]()

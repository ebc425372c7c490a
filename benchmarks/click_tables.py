"""`ClickClassifier` with default arguments, beside LightGBM and logistic regression.

`python -m benchmarks.click_tables [quality] [planted] [latency] [scale]`
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

import keras_seq as ks
from benchmarks import _real_data, tables
from benchmarks._timing import interleaved, peak_memory, report
from benchmarks.quality import over_seeds

TABLES = ["bank", "adult", "movielens", "movielens by time"]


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


def logistic(train, valid):
    """One-hot categories and binned numbers, with the penalty that does best on validation."""
    frame = train[0]
    numbers = [name for name in frame if name not in categories_of(frame)]
    few = [name for name in numbers if frame[name].nunique() < 200]
    parts = [
        (OneHotEncoder(handle_unknown="ignore"), categories_of(frame) + few),
        (make_pipeline(SimpleImputer(), KBinsDiscretizer(20, strategy="kmeans")), numbers),
        *([(CountVectorizer(token_pattern=r"\S+"), "class")] if "class" in frame else []),
    ]
    columns = make_column_transformer(*parts, sparse_threshold=1).fit(frame)
    x, held = columns.transform(frame), columns.transform(valid[0])
    fits = [LogisticRegression(C=c, solver="liblinear").fit(x, train[1]) for c in (0.01, 0.03, 0.1, 0.3, 1, 3)]
    return make_pipeline(columns, min(fits, key=lambda fit: log_loss(valid[1], fit.predict_proba(held))))


def compared(seed, train, valid, test):
    start = time.perf_counter()
    ours = ks.estimators.ClickClassifier(random_state=seed, verbose=0).fit(*train, validation_data=valid)
    yield "seconds", time.perf_counter() - start
    trees, typed = boosting(seed, train, valid)
    chances = {
        "ClickClassifier": ours.predict_proba(test[0]),
        "LightGBM": trees.predict_proba(typed(test[0])),
        "logistic regression": logistic(train, valid).predict_proba(test[0]),
    }
    for name, each in chances.items():
        yield f"{name}, AUC", roc_auc_score(test[1], each[:, 1])
        yield f"{name}, log loss", log_loss(test[1], each)


def quality():
    for name in TABLES:
        over_seeds(name, compared, *_real_data.table(name))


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
    known = {"quality": quality, "planted": planted, "latency": latency, "scale": scale}
    for part in sys.argv[1:] or known:
        known[part]()

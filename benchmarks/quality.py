"""Every figure of quality in the docs, as the mean of three seeds. The recipes were chosen on validation data alone.

`python -m benchmarks.quality [signals] [silverbox] [planted] [tables] [folds] [sparsity] [adam]`
"""

import collections
import sys
import time

import keras
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import keras_seq as ks
from benchmarks import _real_data


def over_seeds(title, measure, *arguments):
    """`measure(seed, ...)` yields names and values."""
    results = collections.defaultdict(list)
    for seed in range(3):
        keras.utils.set_random_seed(seed)
        for name, value in measure(seed, *arguments):
            results[name].append(value)
    print(title)
    for name, values in results.items():
        print(f"    {name:<34}{np.mean(values):9.4f}   ({', '.join(f'{value:.4f}' for value in values)})", flush=True)


def classify(seed, pattern, batch_size, epochs, any_length, policy="float32"):
    x, y, classes = ks.data.read_ucr(_real_data.folder() / pattern.format("TRAIN"))
    x_test, y_test, _ = ks.data.read_ucr(_real_data.folder() / pattern.format("TEST"), classes)
    start = time.perf_counter()
    model = ks.models.Conv1DLSTM((None if any_length else x.shape[1], x.shape[2]), len(classes), dtype=policy)
    model.adapt(x)
    model.compile()
    train = ks.data.array_dataset(x, y, batch_size=batch_size, shuffle=True, seed=seed)
    model.fit(train, epochs=epochs, verbose=0, callbacks=[ks.callbacks.LearningRateDecay(0.05 ** (1 / epochs))])
    yield "seconds", time.perf_counter() - start
    yield "test accuracy", model.evaluate(x_test, y_test, batch_size=512, verbose=0)[1]


def signals():
    over_seeds("FordA", classify, "ford_a/FordA_{}.tsv", 64, 15, False)
    over_seeds("FordA, mixed_bfloat16", classify, "ford_a/FordA_{}.tsv", 64, 15, False, "mixed_bfloat16")
    over_seeds("JapaneseVowels", classify, "japanese_vowels/JapaneseVowels_{}.ts", 32, 60, True)


def regress(seed):
    (inputs, outputs), rows, epochs = _real_data.silverbox(), slice(40650, 105712), 40
    start = time.perf_counter()
    model = ks.models.DelayedLSTM(1, 1, units=32)
    model.adapt(inputs[rows], outputs[rows])
    model.compile()
    model.optimizer.learning_rate = 0.01
    windows = {"length": 400, "stride": 25, "warmup": 150, "batch_size": 16, "drop_remainder": True}
    train = ks.data.window_dataset(inputs[rows], outputs[rows], **windows, shuffle=True, seed=seed)
    model.fit(train, epochs=epochs, verbose=0, callbacks=[ks.callbacks.LearningRateDecay(0.01 ** (1 / epochs))])
    yield "seconds", time.perf_counter() - start
    for name, test in _real_data.SILVERBOX_TESTS.items():
        yield f"{name}, mV", 1000 * np.sqrt(np.mean((model.predict(inputs[test]) - outputs[test])[50:] ** 2))


def trained(model, x, y, seed, target=None, optimizer=None):
    model.compile(optimizer)
    train = ks.data.array_dataset(x, y, batch_size=256, shuffle=True, seed=seed, drop_remainder=True)
    model.fit(train, epochs=5, verbose=0, callbacks=[ks.callbacks.Sparsity(target)] if target else [])
    return model


def auc(model, x, y):
    return roc_auc_score(y, model(x))


def planted(seed):
    x, y, truth, chances = ks.datasets.make_clicks(230_000, seed=seed)
    data, test = (x[:200_000], y[:200_000], seed), (x[200_000:], y[200_000:])
    model = trained(trained(ks.models.AutoFM([30] * 10), *data).pruned(), *data)
    kept = set(model.interactions()["fields"])
    yield "planted pairs kept, of 5", len(kept & set(truth))
    yield "share of the others closed", 1 - len(kept - set(truth)) / 40
    yield "AUC below the true chances'", roc_auc_score(test[1], chances[200_000:]) - auc(model, *test)


def encoded(name):
    """Field sizes, then ids and labels for training, validation and test."""
    if name == "generated":
        return [30] * 10, ks.datasets.make_clicks(50_000)[:2], None, None
    parts = _real_data.table(name)
    encoder = ks.data.FieldEncoder().fit(parts[0][0])
    return encoder.field_sizes_, *((encoder.transform(frame), labels) for frame, labels in parts)


def compare_models(seed, sizes, train, test):
    linear = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=1000)).fit(*train)
    yield "logistic regression", roc_auc_score(test[1], linear.decision_function(test[0]))
    for kind in ks.models.AutoFM, ks.models.AutoDeepFM:
        yield kind.__name__.removeprefix("Auto"), auc(trained(kind(sizes, gated=False), *train, seed), *test)
        search = trained(kind(sizes), *train, seed)
        yield f"{kind.__name__}, search", auc(search, *test)
        yield f"{kind.__name__}, retrained", auc(trained(search.pruned(), *train, seed), *test)


def on_test(seed, name):
    sizes, train, _, test = encoded(name)
    return compare_models(seed, sizes, train, test)


def on_folds(seed, name):
    """Five folds of the training and validation rows, which tell close models apart better than one small split."""
    sizes, train, valid, _ = encoded(name)
    x, y = map(np.concatenate, zip(train, valid, strict=True))
    folds = StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y)
    scores = [dict(compare_models(seed, sizes, (x[seen], y[seen]), (x[held], y[held]))) for seen, held in folds]
    return pd.DataFrame(scores).mean().items()


def sparsity(seed, name):
    sizes, train, _, _ = encoded(name)
    for target in 0.5, 0.7, 0.9:
        yield (
            f"target {target}",
            1 - trained(ks.models.AutoFM(sizes), *train, seed, target).interactions()["kept"].mean(),
        )


def adam(seed, name):
    sizes, train, valid, _ = encoded(name)
    for kind in ks.optimizers.LazyAdam, keras.optimizers.Adam:
        keras.utils.set_random_seed(seed)
        yield kind.__name__, auc(trained(ks.models.AutoFM(sizes), *train, seed, optimizer=kind(3e-3)), *valid)


PARTS = {
    "signals": signals,
    "silverbox": lambda: over_seeds("Silverbox", regress),
    "planted": lambda: over_seeds("200,000 generated rows", planted),
    "tables": lambda: [over_seeds(f"Test AUC, {name}", on_test, name) for name in ("bank", "adult")],
    "folds": lambda: [over_seeds(f"Cross-validated AUC, {name}", on_folds, name) for name in ("bank", "adult")],
    "sparsity": lambda: [over_seeds(f"Final sparsity, {name}", sparsity, name) for name in ("generated", "bank")],
    "adam": lambda: [over_seeds(f"Validation AUC, {name}", adam, name) for name in ("bank", "adult")],
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

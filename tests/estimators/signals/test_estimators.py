import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import SkipTestWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import keras_seq as ks
from keras_seq.estimators import SignalClassifier, SignalRegressor
from keras_seq.estimators.signals import _members
from keras_seq.estimators.signals._examples import Examples, split
from tests.helpers import run_python, tensorflow_only, thorough

X, Y = ks.datasets.make_signals(90, length=32, channels=2, noise=0.2)
NAMES = np.array(["low", "middle", "high"])[Y]
QUICK = {"members": ["quantiles"], "verbose": 0, "random_state": 0}


def changed(place, value):
    x = X.copy()
    x[place] = value
    return x


def test_the_defaults_learn_from_unequal_signals_with_gaps():
    signals = [signal[: 24 + i % 9] for i, signal in enumerate(changed(np.s_[::3, 7, 0], np.nan))]
    model = SignalClassifier(verbose=0).fit(signals[:45], NAMES[:45])
    assert model.members_["name"].tolist() == ["kernels", "differences", "quantiles"]
    assert model.score(signals[45:], NAMES[45:]) > 0.95
    assert model.predict_proba(signals[45:]).max(axis=1).mean() > 0.9
    padded = np.pad(X[45:], [(0, 0), (0, 9), (0, 0)], constant_values=np.nan)
    np.testing.assert_array_equal(model.predict_proba(padded), model.predict_proba(X[45:]))
    with pytest.raises(ValueError, match=r"must be \(examples, time, 2\)"):
        model.predict(X.swapaxes(1, 2))


@pytest.mark.parametrize("many", [thorough(False), True])
def test_regression_of_several_targets_beyond_their_range(many, monkeypatch):
    if many:
        monkeypatch.setattr(_members, "FEW", 10)
        monkeypatch.setattr(_members, "_BLOCK", 40)
    levels = np.random.default_rng(0).normal(size=(90, 1, 2))
    x, y = (0.1 * X + levels).swapaxes(1, 2), levels[:, 0] * [1e4, 1e-3] + [0, 7]
    model = SignalRegressor(["linear_quantiles"], data_format="channels_first", verbose=0).fit(x, y)
    assert model.score(2 * x, 2 * y - [0, 7]) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SignalClassifier, thorough(SignalRegressor)])
def test_the_network_learns_and_is_judged_on_the_validation_data(kind):
    y = Y if kind is SignalClassifier else 1000.0 + 50 * Y
    model = kind(["network"], verbose=0, random_state=0).fit(X[:64], y[:64], validation_data=(X[64:], y[64:]))
    assert model.members_["score"][0] == pytest.approx(model.score(X[64:], y[64:]), abs=1e-3)
    assert model.members_["score"][0] > 0.8


def test_groups_keep_a_member_from_scoring_by_recognising_them():
    rng, groups = np.random.default_rng(0), np.arange(240) // 3
    x, y = rng.normal(size=(80, 32))[groups] + rng.normal(0, 0.01, (240, 32)), groups % 2
    scores = [SignalClassifier(**QUICK).fit(x, y, groups=each).members_["score"][0] for each in (None, groups)]
    assert scores[0] > 0.95
    assert scores[1] < 0.75


@pytest.mark.thorough
def test_balancing_gives_a_rare_class_its_share():
    x, y = np.random.default_rng(0).normal(size=(2, 200, 8)), np.arange(200) < 20
    x[:, y] += 0.7
    plain, balanced = (SignalClassifier(**QUICK, class_weight=each).fit(x[0], y) for each in (None, "balanced"))
    assert balanced.predict(x[1, y]).mean() > plain.predict(x[1, y]).mean() + 0.1


def test_copies_are_merged_before_any_row_is_held_out():
    rows = np.array([0, 1, 0, 2, 3])
    examples = Examples(X[rows], np.arange(5), Y[rows], np.array([1.0, 1, 3, 1, 0])).distinct()
    assert dict(zip(rows[examples.rows].tolist(), examples.weights, strict=True)) == {0: 2, 1: 0.5, 2: 0.5}
    parts = split(examples, None, 0.4, seed=0)
    assert (sorted([*parts.train.rows, *parts.held.rows]), len(parts.held)) == (sorted(examples.rows), 1)


@pytest.mark.parametrize("members", [["quantiles"], thorough(list(_members.COSTS))], ids=len)
def test_three_steps_a_class_of_one_and_flat_or_empty_signals(members):
    x = np.array([[0, 1, 2], [0, 1, 3], [2, 1, 0], [3, 1, 0], [5, 5, 5], [np.nan] * 3])
    model = SignalClassifier(members, verbose=0, random_state=0).fit(x, [0, 0, 1, 1, 2, 0])
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    assert model.predict(x[:4]).tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match=r"has 4 features.*pass a list"):
        model.predict(np.ones((1, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": changed((4, 7, 1), np.inf)}, "Signal 4 holds infinity.*step 7 of channel 1"),
        ({"X": X * np.nan}, "all NaN"),
        ({"X": X[0, :, 0]}, "Reshape your data"),
        ({"X": [X[0], X[1, :, :1]]}, "Signal 1 of `X` has 1 channels"),
        ({"X": [[1, 2], [3, "high"]]}, "Signal 1 of `X` must hold numbers"),
        ({"X": [np.zeros(1 << 20), *[[0]] * 300]}, "over 100 times as large"),
        ({"y": ["a"] * 90}, "one class only: 'a'"),
        ({"y": Y[:80]}, "each of the 90 examples"),
        ({"y": Y / 7}, "use a regressor"),
        ({"y": pd.Series(NAMES).where(np.arange(90) != 3)}, "example 3 is NaN"),
        ({"sample_weight": -np.ones(90)}, "0 or more"),
        ({"groups": np.zeros(90)}, "two groups or more"),
        ({"validation_data": (X, Y + 1)}, "label 3, which is not one of the classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SignalClassifier().fit(**{"X": X, "y": Y, **options})


def test_an_array_that_looks_channels_first_gets_a_warning():
    with pytest.raises(UserWarning, match='data_format="channels_first"'):  # Warnings are errors here.
        SignalClassifier().fit(X.swapaxes(1, 2), Y)


@pytest.mark.thorough
@pytest.mark.portable
@pytest.mark.skipif(keras.backend.backend() != "torch", reason="makes 200 models, and PyTorch compiles none")
@pytest.mark.parametrize("kind", [SignalClassifier, SignalRegressor])
def test_scikit_learns_checks(kind):
    with warnings.catch_warnings(action="ignore", category=SkipTestWarning):
        results = check_estimator(kind(verbose=0))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.slow
@pytest.mark.thorough
def test_a_parallel_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SignalClassifier(**QUICK))
    grid = {"signalclassifier__members": [["quantiles"], ["kernels"]]}
    assert GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X[..., 0], Y).best_score_ > 0.9


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_loads_and_fits_without_tensorflow(backend, tmp_path):
    model = SignalClassifier(["kernels", "quantiles", "network"], verbose=0).fit(X, NAMES)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data", x=X, y=NAMES, expected=model.predict_proba(X))
    code = """
import sys
sys.modules["tensorflow"] = None
import keras_seq as ks, numpy as np
model, data = ks.estimators.load(sys.argv[1] + "/model.keras"), np.load(sys.argv[1] + "/data.npz")
np.testing.assert_allclose(model.predict_proba(data["x"]), data["expected"], atol=1e-4)
print(model.fit(data["x"], data["y"]).score(data["x"], data["y"]))
"""
    assert float(run_python("-c", code, tmp_path, KERAS_BACKEND=backend)) > 0.95


@tensorflow_only
@pytest.mark.slow
@pytest.mark.thorough
def test_an_export_gives_the_same_numbers(tmp_path):
    import tensorflow as tf

    x = changed(np.s_[::2, 20:], np.nan)
    model = SignalClassifier(["differences", "quantiles", "network"], verbose=0).fit(x, Y)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(x), model.predict_proba(x), atol=1e-5)

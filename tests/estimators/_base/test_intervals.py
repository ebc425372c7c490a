import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_seq as ks
from keras_seq.estimators._base.blend import Scores
from keras_seq.estimators._base.intervals import half_widths, held_out_errors
from keras_seq.estimators._base.objectives import Quantities


def errors_of(truth, weights=None):
    weights = np.ones(len(truth)) if weights is None else weights
    return held_out_errors(Scores(np.zeros(truth.shape), np.ones(len(truth), bool)), Quantities(truth, weights))


@given(st.integers(100, 5000), st.integers(1, 99))
def test_the_width_is_the_conformal_rank_or_just_above(rows, percent):
    sizes = np.random.default_rng(0).permutation(rows) + 1.0
    rank = -(-percent * (rows + 1) // 100)
    (found,) = half_widths(errors_of(-sizes[:, None]), percent / 100)
    assert rank <= found <= rank + (rows > 1000) * (1 + rows / 1000)


def test_missing_targets_and_rows_of_no_weight_do_not_count():
    truth = np.column_stack([np.arange(1.0, 21), np.arange(1.0, 21)])
    truth[9:, 1] = np.nan
    assert half_widths(errors_of(truth, 1.0 * (np.arange(20) < 19)), 0.9).tolist() == [18, 9]


@pytest.mark.parametrize(
    ("errors", "coverage", "message"),
    [
        (errors_of(np.ones((8, 1))), 0.9, "at least 9 held-out targets, and `fit` had 8"),
        (errors_of(np.ones((8, 1))), 90, "coverage"),
        (None, 0.9, "Fit it again"),
    ],
)
def test_refusals(errors, coverage, message):
    with pytest.raises(ValueError, match=message):
        half_widths(errors, coverage)


def test_intervals_of_recordings_hold_their_share_of_each_target():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(9000, 2)), columns=["flow", "heat"])
    y = pd.DataFrame({"level": x["flow"] + rng.normal(size=9000), "pressure": 1e9 + rng.normal(x["heat"], 0.1)})
    fitted = ks.estimators.SequenceRegressor(members=["linear"], verbose=0).fit(x[:4000], y[:4000])
    low, high = pickle.loads(pickle.dumps(fitted)).predict_interval(x[4000:])
    assert ((low <= y[4000:]) & (y[4000:] <= high)).mean().between(0.87, 0.93).all()
    np.testing.assert_allclose((high - low).mean(), [3.29, 0.329], rtol=0.1)


def test_intervals_of_signals_hold_their_share():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 1)) + rng.normal(0, 0.1, (1500, 16))
    y = x.mean(axis=1) + rng.normal(0, 0.5, 1500)
    fitted = ks.estimators.SignalRegressor(["linear_quantiles"], verbose=0).fit(x[:500], y[:500])
    low, high = fitted.predict_interval(x[500:], coverage=0.8)
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) == pytest.approx(0.8, abs=0.05)

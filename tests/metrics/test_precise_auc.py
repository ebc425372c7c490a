import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import roc_auc_score

from keras_seq.metrics import PreciseAUC
from tests.helpers import numpy

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("rate", [0.5, 0.05, 0.0005])
@pytest.mark.parametrize("spread", [1, 4, 1e-2, 1e-4])
@pytest.mark.parametrize("from_logits", [False, True])
def test_close_to_scikit_learn(rate, spread, from_logits):
    y = np.random.random(400_000) < rate
    centre = special.logit(rate) if spread >= 1 else 0
    logits = ((np.random.normal(size=len(y)) + y) * spread + centre).astype("float32")
    scores = logits if from_logits else special.expit(logits)
    expected = roc_auc_score(y, scores)
    for metric in PreciseAUC(from_logits), PreciseAUC():
        for rows in np.split(np.arange(len(y)), 2):
            metric.update_state(y[rows], scores[rows, None])
        assert float(metric.result()) == pytest.approx(expected, abs=1e-5)


def test_a_late_batch_may_show_that_the_scores_are_logits():
    metric = PreciseAUC()
    metric.update_state([0, 1], [0.9, 0.2])
    metric.update_state([0, 1, 0, 1], [-3.0, -2.0, 4.0, 5.0])
    assert float(metric.result()) == pytest.approx(5 / 9)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(1, 9)), min_size=2, max_size=40))
def test_ties_weights_and_the_ends(rows):
    y, scores, weights = np.array([(0, 3, 1), (1, 5, 1), *rows], "float32").T
    metric = PreciseAUC()
    metric.update_state(y, scores / 20, weights / 7)
    assert float(metric.result()) == pytest.approx(roc_auc_score(y, scores, sample_weight=weights), abs=1e-6)


def test_bins_count_past_float32():
    metric = PreciseAUC(from_logits=False)
    metric.update_state([0, 1, 0], [0.2, 0.5, 0.8], [2.0**24, 1, 2.0**24])

    def step():
        metric.update_state(keras.ops.zeros(1), keras.ops.full((1,), 0.2))

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        step = tf.function(step, autograph=False)
    for _ in range(200):
        step()
    assert numpy(metric.variables[0])[1].max() == 2**24 + 200


def test_one_class_reset_and_wrong_shapes():
    metric = PreciseAUC()
    metric.update_state([0, 1], [0.1, np.nan])
    assert np.isnan(float(metric.result()))
    metric.reset_state()
    metric.update_state([1, 1], [0.1, 0.2])
    assert float(metric.result()) == 0
    with pytest.raises(ValueError, match="one prediction for each"):
        metric.update_state([0, 1], np.ones((2, 3)) / 3)

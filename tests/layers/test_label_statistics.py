import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from scipy import special

from keras_seq.layers import LabelStatistics

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)
X = RNG.integers([4, 9], size=(60, 2)).astype("int32")
Y = RNG.integers(2, size=60)


def new_layer():
    return LabelStatistics([4, 9], buckets=2**16)


def by_hand(rows, is_seen, y, weights):
    """`is_seen[i, j]` says whether row `i` of `rows` sees row `j` of `X`."""
    equal = rows[:, None] == X
    matches = np.stack([equal[..., 0], equal[..., 1], equal.all(axis=2)], axis=1) & is_seen[:, None]
    count = matches @ weights
    rate = np.average(y, weights=weights)
    shrunk = (matches @ (weights * y) + 2 * rate) / (count + 2)
    return np.column_stack([np.log1p(count) / 4, special.logit(shrunk) - special.logit(rate)])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.booleans())
def test_a_training_row_sees_only_other_parts_or_only_earlier_ones(seed, in_order):
    rng = np.random.default_rng(seed)
    y = rng.permutation(Y)
    weights = rng.uniform(0.1, 3, 60)
    parts = rng.permutation(60) % 4
    layer = new_layer()
    found = layer.fit_transform(X, y, weights, parts, in_order)
    is_seen = parts[:, None] > parts if in_order else parts[:, None] != parts
    np.testing.assert_allclose(found, by_hand(X, is_seen, y, weights), atol=1e-4)
    everything = by_hand(X, np.ones((60, 60), bool), y, weights)
    np.testing.assert_allclose(ops.convert_to_numpy(layer(X)), everything, atol=1e-4)


def test_pieces_add_up_and_growing_and_saving_keep_the_counts(tmp_path):
    layer = new_layer()
    layer.add(X[:25], Y[:25])
    layer = layer.grown([6, 9])
    layer.add(X[25:], Y[25:])
    keras.Sequential([keras.Input((2,), dtype="int32"), layer]).save(tmp_path / "model.keras")
    rows = np.concatenate([X, [[5, 3]]]).astype("int32")
    found = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(rows)
    np.testing.assert_allclose(found, by_hand(rows, np.ones((61, 60), bool), Y, np.ones(60)), atol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: LabelStatistics([4, 9], buckets=1000), "power of 2"),
        (lambda: LabelStatistics({"a": 4}, [("a", "b")]), "one to three different fields"),
        (lambda: LabelStatistics({"a": 4}, [("a", "a")]), "one to three different fields"),
        (lambda: new_layer().add(X, Y[1:]), "a label and any weight for each"),
        (lambda: new_layer().add(X, 2 * Y), "labels from 0 to 1"),
        (lambda: new_layer().fit_transform(X, Y, parts=[0, 1]), "a number for each of the 60 rows"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.losses import WeightedBinaryCrossentropy
from tests.helpers import tensorflow_only


@pytest.mark.portable
@given(st.floats(0, 1), st.floats(-5, 5), st.floats(0, 20))
def test_formula(y, z, weight):
    expected = weight * y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
    logits = keras.ops.full((2, 1), z, "float32")
    for from_logits, outputs in ((True, logits), (False, keras.ops.sigmoid(logits))):
        loss = WeightedBinaryCrossentropy(weight, from_logits)(np.full(2, y), outputs)
        assert float(loss) == pytest.approx(expected, rel=1e-4, abs=1e-5)


@tensorflow_only
def test_a_saturated_wrong_prediction_has_a_gradient():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid", False, "ones")])
    model.compile(keras.optimizers.SGD(0.01), WeightedBinaryCrossentropy(2.0))
    model.train_on_batch(np.array([[-50.0]]), np.array([1.0]))
    assert model.get_weights()[0].item() == pytest.approx(0, abs=1e-6)

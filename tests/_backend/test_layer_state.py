"""Each fails if Keras changes where a layer keeps what is not among its weights."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_seq._backend import layer_state
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

X = np.arange(8, dtype="float32").reshape(4, 2)


def test_a_recurrent_state_is_carried_over():
    x = X.reshape(2, 2, 2) / 8
    model = keras.Sequential([keras.Input((2, 2), batch_size=2), layers.SimpleRNN(2, stateful=True, unroll=True)])
    model(x)
    saved = layer_state.capture(model)
    expected = numpy(model(x))
    assert not layer_state.restore(model, saved)
    np.testing.assert_array_equal(numpy(model(x)), expected)


@tensorflow_only
@pytest.mark.parametrize(
    "make_layer",
    [lambda: layers.Discretization(num_bins=3), lambda: layers.IntegerLookup(output_mode="tf_idf")],
    ids=["bins", "vocabulary"],
)
def test_what_adapt_has_found_is_carried_over(make_layer):
    x = X.astype("int64")
    adapted = make_layer()
    adapted.adapt(x)
    other = make_layer()
    saved = layer_state.capture(adapted)
    assert layer_state.restore(other, saved)
    assert not layer_state.restore(other, saved)
    np.testing.assert_array_equal(numpy(other(x)), numpy(adapted(x)))


def test_a_normalization_takes_up_its_restored_weights():
    layer = layers.Normalization()
    layer.build(X.shape)
    layer.set_weights([X.mean(axis=0), X.var(axis=0), np.array(0)])
    has_changed = layer_state.restore(layer, layer_state.capture(layer))
    # On PyTorch the layer's moments are views of its weights, so they are never out of date.
    assert has_changed == (keras.backend.backend() != "torch")
    np.testing.assert_allclose(numpy(layer(X)), (X - X.mean(axis=0)) / X.std(axis=0), rtol=1e-5)

import copy

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq.layers import FusedLSTM
from tests.helpers import numpy, tensorflow_only

# Keras 3.16's own recurrent layers say this of every mask, and then use it.
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def pair(shape, wrap=lambda layer: layer, units=5, **options):
    stock, fused = (wrap(kind(units, seed=1, **options)) for kind in (keras.layers.LSTM, FusedLSTM))
    stock.build(shape)
    fused.build(shape)
    rng = np.random.default_rng(0)
    stock.set_weights([rng.normal(0, 0.4, weight.shape) for weight in stock.weights])
    fused.set_weights(stock.get_weights())
    return stock, fused


def outputs_and_gradients(layer, x, state=None, mask=None, training=True, **function):
    import tensorflow as tf

    def run(x):
        with tf.GradientTape() as tape:
            tape.watch([x, state or []])
            outputs = tf.nest.flatten(layer(x, initial_state=state, mask=mask, training=training))
            loss = sum(tf.reduce_sum(tf.sin(3 * tf.cast(y, tf.float32) + n)) for n, y in enumerate(outputs))
        return outputs + tape.gradient(loss, [x, *(state or []), *layer.trainable_weights])

    return [numpy(value) for value in (tf.function(run, autograph=False, **function) if function else run)(x)]


def assert_same(layers, *arguments, tolerance=3e-5, **options):
    expected, got = (outputs_and_gradients(layer, *arguments, **options) for layer in layers)
    for a, b in zip(expected, got, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(b.astype(float), a.astype(float), atol=tolerance * max(1, np.abs(a).max()))


def random(*shape):
    return keras.random.normal(shape)


def holes(*shape):
    mask = np.random.default_rng(0).random(shape) < 0.7
    mask[0] = False
    return keras.ops.convert_to_tensor(mask)


@tensorflow_only
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_sequences": True, "return_state": True},
        {"return_state": True, "go_backwards": True},
        {"return_sequences": True, "go_backwards": True, "use_bias": False},
        {"return_sequences": True, "zero_output_for_mask": True},
        {"zero_output_for_mask": True},
        {"dropout": 0.4},
        {"dropout": 0.4, "recurrent_dropout": 0.3},
        {"activation": "softsign"},
        {"unroll": True},
    ],
    ids=str,
)
def test_matches_stock(options, masked):
    state = [random(19, 5), random(19, 5)]
    assert_same(pair((19, 7, 3), **options), random(19, 7, 3), state, holes(19, 7) if masked else None)


@tensorflow_only
@pytest.mark.slow
@settings(max_examples=4)
@given(batch=st.integers(1, 70), time=st.integers(1, 40), features=st.integers(1, 9), units=st.integers(1, 17))
def test_matches_stock_at_any_size(batch, time, features, units):
    assert_same(pair((None, None, features), units=units, return_sequences=True), random(batch, time, features))


@tensorflow_only
def test_gradients_at_inference():
    assert_same(pair((19, 7, 3), recurrent_dropout=0.5), random(19, 7, 3), training=False)


@tensorflow_only
def test_bidirectional():
    layers = pair((19, 7, 3), keras.layers.Bidirectional, return_sequences=True)
    assert isinstance(layers[1].backward_layer, FusedLSTM)
    assert_same(layers, random(19, 7, 3), mask=holes(19, 7))


@tensorflow_only
@pytest.mark.parametrize("jit_compile", [False, True])
def test_unknown_batch_and_length(jit_compile):
    import tensorflow as tf

    signature = [tf.TensorSpec((None, None, 3))]
    layers = pair((None, None, 3), return_sequences=True)
    assert_same(layers, random(1, 9, 3), input_signature=signature, jit_compile=jit_compile)


@tensorflow_only
@pytest.mark.parametrize(("dtype", "tolerance"), [("mixed_bfloat16", 0.08), ("mixed_float16", 0.01), ("float64", 1e-6)])
def test_dtype_policies(dtype, tolerance):
    assert_same(pair((19, 7, 3), dtype=dtype), random(19, 7, 3), tolerance=tolerance)


@tensorflow_only
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-5), ("mixed_bfloat16", 0.08)])
def test_the_loop_for_large_inputs(monkeypatch, dtype, tolerance):
    monkeypatch.setattr("keras_seq.layers._kernels.lstm_xla._MAX_DEFERRED_VALUES", 0)
    layers = pair((19, 7, 3), return_sequences=True, return_state=True, dtype=dtype)
    assert_same(layers, random(19, 7, 3), mask=holes(19, 7), tolerance=tolerance)


@tensorflow_only
def test_many_lengths_share_few_compiled_shapes(monkeypatch):
    from keras_seq.layers._kernels import lstm_xla

    shapes = set()
    kernels_for = lstm_xla.kernels_for

    def spy(layout):
        kernels = copy.copy(kernels_for(layout))
        kernels.plain = lambda x, *others: shapes.add(tuple(x.shape)) or kernels_for(layout).plain(x, *others)
        return kernels

    monkeypatch.setattr(lstm_xla, "kernels_for", spy)
    layer = FusedLSTM(4)
    for length in range(1, 97):
        layer(np.zeros((2, length, 1), "float32"))
    assert sorted(shape[1] for shape in shapes) == [1, 32, 48, 64, 96]


@pytest.mark.portable
def test_stateful_calls_and_weights_move_back():
    stock, fused = pair((2, 4, 3), stateful=True)
    fused.set_weights([weight * 0.5 for weight in fused.get_weights()])
    stock.set_weights(fused.get_weights())
    for _ in range(2):
        x = random(2, 4, 3)
        np.testing.assert_allclose(numpy(fused(x)), numpy(stock(x)), atol=1e-5)


@pytest.mark.portable
def test_fit_with_a_short_last_batch_matches_stock():
    x, y = np.random.normal(size=(21, 6, 3)), np.random.normal(size=(21, 5))
    x[:5, 4:] = 0
    weights = []
    for layer in pair((None, 6, 3)):
        model = keras.Sequential([keras.Input((6, 3)), keras.layers.Masking(), layer])
        model.compile(keras.optimizers.SGD(0.5), "mse")
        model.fit(x, y, batch_size=16, epochs=2, shuffle=False, verbose=0)
        weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_config_keeps_use_cudnn():
    assert FusedLSTM.from_config(FusedLSTM(2, use_cudnn=False).get_config()).use_cudnn is False

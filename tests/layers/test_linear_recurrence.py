import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import signal

import keras_seq as ks
from keras_seq._backend.tensorflow import tf
from tests.helpers import numpy, slope, tensorflow_only, thorough

pytestmark = pytest.mark.portable


def built(**options):
    layer = ks.layers.LinearRecurrence(3, 4, **options)
    layer.build((None, None, 2))
    return layer


def frames(length, seed=0):
    return np.random.default_rng(seed).normal(size=(2, length, 2)).astype("float32")


def reference(layer, x):
    log_decay, log_angle, input_kernel, output_kernel, skip_kernel = map(np.float64, layer.get_weights())
    poles = np.exp(-np.exp(log_decay) + 1j * np.exp(log_angle))
    real, imaginary = np.split(x @ input_kernel, 2, axis=-1)
    added = np.sqrt(1 - np.abs(poles) ** 2) * (real + 1j * imaginary)
    h = np.stack([signal.lfilter([1], [1, -pole], added[..., i]) for i, pole in enumerate(poles)], axis=-1)
    return np.concatenate([h.real, h.imag], axis=-1) @ output_kernel + x @ skip_kernel


# JAX compiles each op again for each new length.
@settings(max_examples=1 if keras.backend.backend() == "jax" else 15)
@given(length=st.integers(1, 200), memory=st.floats(1, 1e7), seed=st.integers(0, 100))
@example(length=64, memory=100, seed=0)
def test_follows_scipy(length, memory, seed):
    keras.utils.set_random_seed(seed)
    layer = built(memory=memory)
    x = frames(length, seed)
    np.testing.assert_allclose(numpy(layer(x)), reference(layer, x), atol=2e-5)


def test_carries_on_from_its_state():
    layer = built(return_state=True)
    x = frames(134)
    state = None
    pieces = []
    for piece in np.split(x, [64, 65, 70], axis=1):
        outputs, state = layer(piece, initial_state=state)
        pieces.append(numpy(outputs))
    np.testing.assert_allclose(np.concatenate(pieces, axis=1), reference(layer, x), atol=2e-5)


def test_nan_and_masked_frames_count_as_zero():
    layer = built()
    x = frames(64)
    x[0, 3, 1] = np.nan
    x[1, 10:20] = 7
    model = keras.Sequential([keras.Input((64, 2)), keras.layers.Masking(7), layer])
    wanted = reference(layer, np.where(np.isnan(x) | (x == 7), 0, x))
    np.testing.assert_allclose(model.predict_on_batch(x), wanted, atol=2e-5)


def test_is_causal_to_the_last_bit():
    layer = built()
    x = frames(64)
    changed = x.copy()
    changed[:, 40:] = 1e20
    np.testing.assert_array_equal(numpy(layer(changed))[:, :40], numpy(layer(x))[:, :40])


def test_the_gradient_is_the_impulse_response():
    layer = built()
    impulses = np.zeros((2, 64, 2))
    impulses[:, 0] = np.eye(2)
    wanted = reference(layer, impulses).sum(axis=-1).T[::-1]
    np.testing.assert_allclose(slope(lambda x: layer(x)[:, -1:], frames(64))[0], wanted, atol=1e-5)


def test_trains_with_poles_at_the_extremes():
    layer = built()
    layer.log_decay.assign([-200.0, -25.0, 4.0, 200.0])
    layer.log_angle.assign([200.0, -200.0, -25.0, 4.0])
    model = keras.Sequential([keras.Input((None, 2)), layer])
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(frames(64), np.ones((2, 64, 3), "float32")))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@tensorflow_only
@pytest.mark.parametrize("jit_compile", [False, thorough(True)])
def test_trains_alike_when_the_length_is_unknown(jit_compile):
    x = frames(100)
    y = np.ones((2, 100, 3), "float32")
    weights = []
    for has_length in True, False:
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((None, 2)), built()])
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile and not has_length)
        data = tf.data.Dataset.from_tensors((x, y))
        if not has_length:
            data = data.unbatch().padded_batch(2, ([None, 2], [None, 3]))
        model.fit(data, verbose=0, shuffle=False)
        weights.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_mixed_precision_rounds_only_the_outputs():
    full = built(return_state=True)
    mixed = built(return_state=True, dtype="mixed_float16")
    mixed.set_weights(full.get_weights())
    outputs, state = map(numpy, full(frames(64)))
    mixed_outputs, mixed_state = map(numpy, mixed(frames(64)))
    np.testing.assert_array_equal(mixed_outputs, outputs.astype("float16"))
    np.testing.assert_array_equal(mixed_state, state)


@pytest.mark.parametrize("wrong", [{"units": 0}, {"poles": 1.5}, {"memory": 0.5}])
def test_refuses_bad_arguments(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
        ks.layers.LinearRecurrence(**{"units": 1, **wrong})

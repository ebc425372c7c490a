import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_seq.optimizers import GRDA
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

START = np.float32([0.8, -1.0, 0.15, -0.2])
GRADIENTS = np.random.default_rng(0).normal(0, 0.3, (6, 4)).astype("float32")


def reference(start, gradients, rates, c, mu):
    """The weights after these steps, by the formula in NumPy."""
    total = np.float64(start)
    threshold = 0
    for t, (gradient, rate) in enumerate(zip(gradients, rates, strict=False), 1):
        total = total - rate * gradient
        threshold += c * rate ** (0.5 + mu) * (t**mu - (t - 1) ** mu)
    return np.sign(total) * np.maximum(np.abs(total) - threshold, 0)


def weights_after(optimizer, gradients):
    weights = keras.Variable(START.copy())
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient)], [weights])
    return numpy(weights)


def test_the_authors_trajectories(real_data):
    for case in json.loads((real_data / "grda/trajectories.json").read_text()):
        optimizer = GRDA(1.0, case["c"], case["mu"])
        weights = keras.Variable(np.float32(case["initial_weights"]))
        steps = zip(case["learning_rates"], case["gradients"], case["weights_after_each_step"], strict=True)
        for rate, gradient, expected in steps:
            optimizer.learning_rate = rate
            optimizer.apply([ops.convert_to_tensor(np.float32(gradient))], [weights])
            np.testing.assert_allclose(numpy(weights), expected, atol=2e-6)
            assert ((numpy(weights) == 0) == (np.array(expected) == 0)).all()


@given(rate=st.floats(0.01, 1), c=st.floats(0, 1), mu=st.floats(0.3, 1.2))
def test_follows_the_formula(rate, c, mu):
    expected = reference(START, GRADIENTS, [rate] * 6, c, mu)
    np.testing.assert_allclose(weights_after(GRDA(rate, c, mu), GRADIENTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "given", "seen"),
    [
        ({"clipvalue": 0.1}, GRADIENTS, GRADIENTS.clip(-0.1, 0.1)),
        ({"clipnorm": 0.01}, GRADIENTS, 0.01 * GRADIENTS / np.linalg.norm(GRADIENTS, axis=1, keepdims=True)),
        ({"gradient_accumulation_steps": 2}, GRADIENTS, GRADIENTS.reshape(3, 2, 4).mean(axis=1)),
        ({"loss_scale_factor": 8.0}, 8 * GRADIENTS, GRADIENTS),
    ],
    ids=["clipvalue", "clipnorm", "accumulation", "loss scale"],
)
def test_keras_options(options, given, seen):
    expected = reference(START, seen, [0.5] * 6, 0.2, 0.7)
    np.testing.assert_allclose(weights_after(GRDA(0.5, 0.2, **options), given), expected, atol=1e-5)


def test_a_schedule():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.8)
    expected = reference(START, GRADIENTS, 0.5 * 0.8 ** np.arange(6), 0.2, 0.7)
    np.testing.assert_allclose(weights_after(GRDA(schedule, 0.2), GRADIENTS), expected, atol=1e-5)


@pytest.mark.parametrize("how", ["compiled", "dynamic loss scale", "reloaded"])
def test_in_fit_starting_from_weights_set_after_build(how, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, use_bias=False)])
    optimizer = GRDA(0.5, 0.2)
    if how == "dynamic loss scale":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    uses_xla = how == "compiled" and keras.backend.backend() != "torch"
    # The mean absolute error from a far target has the input as its gradient.
    model.compile(optimizer, "mae", jit_compile=True if uses_xla else "auto")
    optimizer.build(model.trainable_variables)
    model.set_weights([START[:, None].copy()])
    for half in np.split(GRADIENTS, 2):
        model.fit(half, np.full(3, -100.0), batch_size=1, shuffle=False, verbose=0)
        if how == "reloaded":
            model.save(tmp_path / "model.keras")
            model = keras.saving.load_model(tmp_path / "model.keras")
    expected = reference(START, GRADIENTS, [0.5] * 6, 0.2, 0.7)
    np.testing.assert_allclose(model.get_weights()[0][:, 0], expected, atol=1e-5)


@tensorflow_only
def test_repeated_sparse_rows_are_summed_before_clipping():
    import tensorflow as tf

    weights = keras.Variable(START.copy())
    optimizer = GRDA(0.5, 0.2, clipvalue=0.3)
    gradient = tf.IndexedSlices(tf.constant([0.2, 0.1, 0.2]), tf.constant([0, 1, 0]), tf.constant([4]))
    optimizer.apply([gradient], [weights])
    summed_and_clipped = np.array([0.3, 0.1, 0, 0])
    expected = reference(START, [summed_and_clipped], [0.5], 0.2, 0.7)
    np.testing.assert_allclose(numpy(weights), expected, atol=1e-6)


def test_the_threshold_still_grows_after_a_hundred_million_steps():
    weights = keras.Variable(np.float32([2]))
    optimizer = GRDA(1.0, c=1e-5, mu=0.6)
    optimizer.apply([ops.zeros(1)], [weights])
    optimizer.iterations.assign(10**8)
    optimizer.set_threshold(1.0, [weights])
    for _ in range(100):
        optimizer.apply([ops.zeros(1)], [weights])
    growth = numpy(optimizer._thresholds[0]).astype("float64").sum() - 1
    assert growth == pytest.approx(1e-5 * ((10**8 + 100) ** 0.6 - (10**8) ** 0.6), rel=1e-4)


@pytest.mark.parametrize("options", [{"c": -1}, {"mu": 0}, {"weight_decay": 0.1}, {"learning_rate": -1}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=f"Received: {next(iter(options))}="):
        GRDA(**options)


@pytest.mark.parametrize("steered", [False, True])
def test_a_variable_that_joins_late_starts_from_its_weights(steered):
    early = keras.Variable([1.0, 2.0])
    late = keras.Variable([1.0, 2.0])
    optimizer = GRDA(1.0, c=0.25, mu=1.0)
    optimizer.build([early, late])
    optimizer.apply([keras.ops.zeros(2)], [early])
    if steered:
        optimizer.set_threshold(0.5, [early, late])
    optimizer.apply([keras.ops.zeros(2)], [late])
    assert numpy(late).tolist() == pytest.approx([0.25, 1.25] if steered else [0.75, 1.75])

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import keras_seq as ks
from keras_seq._backend.tensorflow import tf
from tests.callbacks.runs import Stop
from tests.helpers import numpy, tensorflow_only, thorough, weights_digest

pytestmark = pytest.mark.portable

# Outside `jit`, JAX compiles the eigendecomposition again at every step.
EXAMPLES = 2 if keras.backend.backend() == "jax" else 10
RNG = np.random.default_rng(0)
# Correlated inputs, on which Adam is slow.
X = (RNG.normal(size=(64, 4)) * [1, 0.3, 0.1, 0.03] @ np.linalg.qr(RNG.normal(size=(4, 4)))[0]).astype("float32")
Y = X @ RNG.normal(0, 3, (4, 3)).astype("float32")


def reference(gradients, rate, frequency, limit):
    """The change of a matrix. `epsilon` is 0.01, so that rounding in a direction with no gradient does not count."""
    rows, columns = gradients[0].shape
    u = np.eye(rows)
    v = np.eye(columns)
    left = right = momentum = change = 0
    variance = np.zeros((rows, columns))
    for t, g in enumerate(gradients):
        left = 0.99 * left + 0.01 * g @ g.T
        right = 0.99 * right + 0.01 * g.T @ g
        if t % frequency == 0:
            new_u = np.linalg.eigh(left)[1] if rows <= limit else u
            new_v = np.linalg.eigh(right)[1] if columns <= limit else v
            variance = (new_u.T @ u) ** 2 @ variance @ (v.T @ new_v) ** 2
            u = new_u
            v = new_v
        momentum = 0.95 * momentum + 0.05 * g
        variance = 0.99 * variance + 0.01 * (u.T @ g @ v) ** 2
        mean = u.T @ momentum @ v / (1 - 0.95 ** (t + 1))
        change = change - rate * u @ (mean / (np.sqrt(variance / (1 - 0.99 ** (t + 1))) + 0.01)) @ v.T
    return change


def stepped(optimizer, gradients, start=0.0):
    variable = keras.Variable(np.full(np.shape(gradients[0]), start, "float32"))
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient, "float32")], [variable])
    return numpy(variable)


def linear(optimizer, dtype=None, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name="only", dtype=dtype)])
    model.compile(optimizer, "mse", **options)
    return model


def last_loss(model, epochs=20):
    return model.fit(X, Y, batch_size=8, epochs=epochs, shuffle=False, verbose=0).history["loss"][-1]


@pytest.mark.parametrize(
    ("shape", "limit"),
    [((3, 3), 9), thorough((9, 3), 4), thorough((3, 9), 4), thorough((2, 2, 3), 9), thorough((3, 3), 0)],
)
@settings(max_examples=EXAMPLES)
@given(seed=st.integers(0, 1000), frequency=st.integers(1, 5))
def test_follows_numpy(shape, limit, seed, frequency):
    gradients = np.random.default_rng(seed).normal(size=(8, *shape))
    optimizer = ks.optimizers.SOAP(0.1, epsilon=0.01, precondition_frequency=frequency, max_precondition_dim=limit)
    wanted = reference(gradients.reshape(8, -1, shape[-1]), 0.1, frequency, limit)
    np.testing.assert_allclose(stepped(optimizer, gradients), wanted.reshape(shape), atol=1e-4)


@pytest.mark.parametrize("shape", [thorough(()), (3,)])
@pytest.mark.parametrize("options", [{"weight_decay": 0.5, "clipvalue": 0.5}, {"global_clipnorm": 0.5}])
def test_vectors_and_scalars_get_adam(shape, options):
    gradients = RNG.normal(size=(6, *shape))
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    ours = stepped(ks.optimizers.SOAP(schedule, **options), gradients, 1.0)
    adam = stepped(keras.optimizers.Adam(schedule, 0.95, 0.99, 1e-9, **options), gradients, 1.0)
    np.testing.assert_allclose(ours, adam, atol=1e-5)


@pytest.mark.parametrize("scale", [0.0, 1e-30, 1e-19, 1e30])
def test_steps_are_bounded_at_any_scale(scale):
    gradients = scale * RNG.normal(size=(3, 3, 3))
    optimizer = ks.optimizers.SOAP(0.1, precondition_frequency=2)
    change = stepped(optimizer, gradients)
    assert all(np.isfinite(numpy(variable)).all() for variable in optimizer.variables)
    assert np.abs(change).max() < 1
    assert (np.abs(change).max() > 0.01) == (scale > 1)


@settings(max_examples=3 * EXAMPLES)
@given(seed=st.integers(0, 1000), exponent=st.integers(-10, 20))
def test_a_first_step_of_rank_one_is_bounded(seed, exponent):
    left, right = np.random.default_rng(seed).integers(-2, 3, (2, 3))
    change = stepped(ks.optimizers.SOAP(1.0), [10.0**exponent * np.outer(left, right)])
    assert np.linalg.norm(change) < 1.1


def test_a_row_that_is_seen_once_does_not_explode():
    gradients = np.zeros((4, 9, 3))
    gradients[0, 0] = 1
    gradients[1, 1] = [5, -5, 1]
    assert np.abs(stepped(ks.optimizers.SOAP(0.01, precondition_frequency=2), gradients)).max() < 0.1


def test_nan_reaches_the_weights_and_raises_nothing():
    assert np.isnan(stepped(ks.optimizers.SOAP(), np.full((2, 3, 3), np.nan))).all()


def test_state_is_bounded_and_has_no_integers():
    optimizer = ks.optimizers.SOAP()
    optimizer.build([keras.Variable(np.zeros((5000, 8), "float32"))])
    state = optimizer.variables[2:]
    assert [tuple(variable.shape) for variable in state] == [(5000, 8), (5000, 8), (8, 8), (8, 8)]
    assert {variable.dtype for variable in state} == {"float32"}


# PyTorch's compiler warns of its own code as it is imported.
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated:DeprecationWarning")
@pytest.mark.parametrize("jit_compile", [False, thorough(True)])
def test_beats_adam_on_correlated_inputs(jit_compile):
    ours = last_loss(linear(ks.optimizers.SOAP(0.1, 0.9), jit_compile=jit_compile or "auto"))
    assert ours < 0.3 * last_loss(linear(keras.optimizers.Adam(0.1)))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("mixed_float16", {}), thorough("bfloat16", {}), thorough(None, {"gradient_accumulation_steps": 2})],
)
def test_trains_with_keras_options(dtype, options):
    optimizer = ks.optimizers.SOAP(0.1, **options)
    if dtype == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    assert last_loss(linear(optimizer, dtype)) < 0.02 * np.mean(Y**2)


@pytest.mark.thorough
def test_in_a_multi_optimizer():
    each = keras.optimizers.OptimizerMap(ks.optimizers.SOAP(0.1), {".*bias": ks.optimizers.SOAP(0.1, name="other")})
    shared = linear(keras.optimizers.MultiOptimizer(each))
    alone = linear(ks.optimizers.SOAP(0.1))
    np.testing.assert_allclose(last_loss(shared, 2), last_loss(alone, 2), rtol=1e-4)


@tensorflow_only
def test_a_sparse_gradient_acts_as_the_dense_one():
    values = RNG.normal(size=(3, 2)).astype("float32")
    dense = np.stack([values[0] + values[2], np.zeros(2), values[1]])
    variable = keras.Variable(np.zeros((3, 2), "float32"))
    rows = tf.IndexedSlices(tf.constant(values), tf.constant([0, 2, 0]), tf.constant([3, 2]))
    ks.optimizers.SOAP(clipnorm=0.1).apply([rows], [variable])
    np.testing.assert_array_equal(numpy(variable), stepped(ks.optimizers.SOAP(clipnorm=0.1), [dense]))


def test_resumes_exactly(tmp_path):
    def run(folder, *callbacks):
        model = linear(ks.optimizers.SOAP(0.1))
        callbacks = [ks.callbacks.Checkpoint(tmp_path / folder), *callbacks]
        model.fit(X, Y, batch_size=8, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
        return weights_digest([*model.weights, *model.optimizer.variables])

    with pytest.raises(ZeroDivisionError):
        run("broken", Stop("crash", "train_batch_end", 13))
    # A run that began again would reach this crash.
    assert run("broken", Stop("crash", "train_batch_end", 20)) == run("whole")


@pytest.mark.parametrize(
    "wrong",
    [{"beta_1": 1}, {"beta_2": -1}, {"epsilon": 0}, {"precondition_frequency": 0}, {"max_precondition_dim": -1}],
)
def test_refuses_bad_arguments(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
        ks.optimizers.SOAP(**wrong)

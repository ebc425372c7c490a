import keras
import numpy as np
import pytest
from keras import ops

from keras_seq.optimizers import LazyAdam
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

GRADIENTS = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("float32")


def table_after(optimizer, gradients):
    table = keras.Variable(np.ones((3, 2), "float32"))
    for gradient in gradients:
        if isinstance(gradient, np.ndarray):
            gradient = ops.convert_to_tensor(gradient)
        optimizer.apply([gradient], [table])
    return numpy(table)


def indexed_slices(values, indices):
    import tensorflow as tf

    return tf.IndexedSlices(tf.constant(values), tf.constant(indices), tf.constant([3, 2]))


def test_equals_adam_on_dense_gradients():
    expected = table_after(keras.optimizers.Adam(0.1), GRADIENTS)
    np.testing.assert_allclose(table_after(LazyAdam(0.1), GRADIENTS), expected, atol=1e-5)


@tensorflow_only
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clipvalue": 0.5},
        {"clipnorm": 1.0},
        {"global_clipnorm": 1.0},
        {"loss_scale_factor": 4.0},
        {"gradient_accumulation_steps": 2},
    ],
    ids=str,
)
def test_repeated_rows_are_summed_first(options):
    sparse = [indexed_slices(gradient, [2, 0, 2]) for gradient in GRADIENTS]
    dense = [np.stack([gradient[1], 0 * gradient[1], gradient[0] + gradient[2]]) for gradient in GRADIENTS]
    expected = table_after(keras.optimizers.Adam(0.1, **options), dense)
    np.testing.assert_allclose(table_after(LazyAdam(0.1, **options), sparse), expected, atol=1e-5)


@tensorflow_only
def test_many_rows_in_a_graph():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 2)).astype("float32")
    indices = rng.integers(2, size=5000)
    table = keras.Variable(np.ones((3, 2), "float32"))
    optimizer = LazyAdam(0.1, epsilon=1.0)
    optimizer.build([table])
    tf.function(lambda: optimizer.apply([indexed_slices(values, indices)], [table]), autograph=False)()
    dense = np.stack([values[indices == row].sum(axis=0) for row in range(3)])
    expected = table_after(keras.optimizers.Adam(0.1, epsilon=1.0), [dense])
    np.testing.assert_allclose(numpy(table), expected, atol=1e-5)


@tensorflow_only
@pytest.mark.parametrize("options", [{}, {"clipvalue": 0.5}, {"clipnorm": 1.0}], ids=str)
def test_other_rows_stay_as_they_are(options):
    steps = [indexed_slices(GRADIENTS[0, :1], [0]), indexed_slices(GRADIENTS[1, :1], [1])]
    once = table_after(LazyAdam(0.1, **options), steps[:1])
    twice = table_after(LazyAdam(0.1, **options), steps)
    assert (once == twice).all(axis=1).tolist() == [True, False, True]


def sparse_on_tensorflow(gradient):
    if keras.backend.backend() != "tensorflow":
        return ops.convert_to_tensor(gradient)
    touched = np.flatnonzero(gradient.any(axis=1))
    return indexed_slices(gradient[touched], touched)


def test_the_average_is_that_of_every_step_though_rows_are_skipped():
    table = keras.Variable(np.ones((3, 2), "float32"), name="embeddings")
    optimizer = LazyAdam(0.1, average=0.7)
    average = np.ones((3, 2))
    for gradient, touched in zip(GRADIENTS, [[1, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 0]], strict=True):
        optimizer.apply([sparse_on_tensorflow(gradient * np.float32(touched)[:, None])], [table])
        average = 0.7 * average + 0.3 * numpy(table)
    for _ in range(2):
        optimizer.finalize_variable_values([table])
        np.testing.assert_allclose(numpy(table), average, atol=1e-6)


def test_the_penalty_weighs_a_rare_row_as_much_as_a_common_one():
    """Rows that occur in every step, every second and every fourth are each pulled toward 1."""
    table = keras.Variable(np.zeros((3, 2), "float32"), name="embeddings")
    every = np.array([[1], [2], [4]])
    optimizer = LazyAdam(0.2, beta_1=0.5, table_l2=0.5)
    for step in range(1, 49):
        occurs = step % every == 0
        gradient = np.float32((numpy(table) - 1) * occurs)
        optimizer.apply([sparse_on_tensorflow(gradient)], [table])
    np.testing.assert_allclose(numpy(table)[:, :1], 1 / (1 + 0.5 * every), atol=0.01)


def test_network_l2_is_adam_on_the_penalised_loss():
    def trained(optimizer, penalty):
        keras.utils.set_random_seed(0)
        dense = keras.layers.Dense(3, kernel_regularizer=penalty)
        model = keras.Sequential([keras.Input((2,)), dense, keras.layers.LayerNormalization(gamma_regularizer=penalty)])
        model.compile(optimizer, "mse")
        for _ in range(5):
            model.train_on_batch(np.eye(2), np.eye(2, 3))
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    expected = trained(keras.optimizers.Adam(0.1), keras.regularizers.L2(0.25))
    np.testing.assert_allclose(trained(LazyAdam(0.1, network_l2=0.5), None), expected, atol=1e-4)

import itertools

import keras
import numpy as np
import pytest
from keras import ops

from keras_seq.layers import FieldEmbedding, GatedInteractions, gated_interactions
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

X = np.random.default_rng(0).normal(size=(9, 5, 3)).astype("float32")
CASES = [(2, None), (3, None), (2, [(3, 0), (1, 3)]), (3, [(0, 2, 4)])]


def products(x, order, chosen):
    chosen = chosen or itertools.combinations(range(x.shape[1]), order)
    return ops.stack([ops.sum(ops.prod(ops.take(x, np.array(each), 1), axis=1), axis=1) for each in chosen], axis=1)


def normalised(values, like):
    return (values - ops.mean(like, axis=0)) / ops.sqrt(ops.var(like, axis=0) + gated_interactions._EPSILON)


def built(order, chosen):
    layer = GatedInteractions(order, chosen)
    layer.build(X.shape)
    assert np.abs(numpy(layer.gates) - 0.6).max() <= 0.0011
    layer.gates.assign(np.linspace(-1, 2, layer.gates.shape[0]))
    return layer


@pytest.mark.parametrize(("order", "chosen"), CASES)
def test_follows_the_formula(order, chosen):
    layer, first, second = built(order, chosen), products(X, order, chosen), products(X[:4] + 1, order, chosen)
    for output, values in ((layer(X, training=True), first), (layer(X[:4] + 1), second)):
        np.testing.assert_allclose(
            numpy(output)[:, 0], numpy(normalised(values, first)) @ numpy(layer.gates), atol=1e-4
        )
    plain = GatedInteractions(order, chosen, gated=False)(X)
    np.testing.assert_allclose(numpy(plain)[:, 0], numpy(first).sum(axis=1), atol=1e-4)


@tensorflow_only
@pytest.mark.parametrize(("order", "chosen"), CASES)
def test_the_hand_written_gradient(order, chosen):
    import tensorflow as tf

    layer, x = built(order, chosen), tf.constant(X)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        values = products(x, order, chosen)
        outputs = layer(x, training=True)[:, 0], tf.linalg.matvec(normalised(values, values), layer.gates)
        losses = [tf.reduce_sum(tf.sin(output)) for output in outputs]
    for ours, expected in zip(*(tape.gradient(loss, [x, layer.gates]) for loss in losses), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-4)


def test_too_many_triples_are_refused():
    with pytest.raises(ValueError, match="161,700 interactions of order 3, and the limit is 50,000"):
        GatedInteractions(3).build((None, 100, 2))


def test_an_id_outside_its_field_counts_as_zero():
    layer = FieldEmbedding([2, 3], 1, l2=0.5)
    layer.build((None, 2))
    layer.embeddings.assign(np.arange(1.0, 6.0)[:, None])
    assert numpy(layer(np.array([[1, 2], [2, -1]])))[..., 0].tolist() == [[2, 5], [1, 3]]
    assert float(numpy(layer.losses[0])) == 0.5 * (4 + 25 + 1 + 9) / 2


def test_the_parts_work_in_a_model_of_ones_own():
    ids = keras.Input((3,), dtype="int32")
    model = keras.Model(ids, GatedInteractions()(FieldEmbedding([2, 2, 2], 4)(ids)))
    model.compile(keras.optimizers.Adam(0.05), "mse")
    x = np.array(list(itertools.product([0, 1], repeat=3)))
    assert model.fit(x, 2.0 * (x[:, 0] ^ x[:, 1]) - 1, epochs=60, verbose=0).history["loss"][-1] < 0.1


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX has this derivative written out")
@pytest.mark.parametrize(("order", "chosen"), CASES)
def test_the_hand_written_derivative_in_both_modes(order, chosen):
    import jax

    plan = built(order, chosen)._products
    for jacobian in (jax.jacfwd, jax.jacrev):
        ours, expected = (jax.jit(jacobian(f))(X) for f in (plan.values, lambda x: products(x, order, chosen)))
        np.testing.assert_allclose(ours, expected, atol=1e-5)

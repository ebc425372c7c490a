"""Fused layers give what the stock ones give, for derivatives of every kind and for odd inputs."""

import keras
import numpy as np
import pytest

from keras_seq.layers import fuse
from tests.helpers import numpy, thorough
from tests.layers.test_recurrent import assert_same, holes, loss_of, pair, random

BACKEND = keras.backend.backend()

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")]

CELLS = ["lstm", thorough("gru")]


def derivatives_on_jax(function, x):
    import jax

    def loss(x):
        return loss_of([function(x)])

    return {
        "penalty": lambda: jax.jit(jax.grad(lambda x: (jax.grad(loss)(x) ** 2).sum()))(x),
        "forward": lambda: jax.jvp(jax.jit(function), (x,), (x,))[1],
        "jacobian": lambda: [jax.jacfwd(function)(x), jax.jacrev(function)(x)],
        "curvature": lambda: jax.jit(jax.hessian(loss))(x),
    }


def derivatives_on_torch(function, x):
    import torch
    from torch.autograd import forward_ad, functional

    def penalty():
        (slope,) = torch.autograd.grad(loss_of([function(x.requires_grad_())]), x, create_graph=True)
        return torch.autograd.grad((slope**2).sum(), x)[0]

    def forward():
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.clone()))).tangent

    return {
        "penalty": penalty,
        "forward": forward,
        "jacobian": lambda: functional.jacobian(function, x, vectorize=True),
        "curvature": lambda: functional.hessian(lambda x: loss_of([function(x)]), x, vectorize=True),
    }


def derivatives_on_tensorflow(function, x):
    import tensorflow as tf

    def penalty(x=x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = loss_of([function(x)])
            square = inner.gradient(loss, x) ** 2
        return outer.gradient(square, x)

    def forward():
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    def jacobian():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.jacobian(y, x)

    in_a_graph = tf.function(penalty, input_signature=[tf.TensorSpec((None, *x.shape[1:]))], autograph=False)
    return {"penalty": penalty, "forward": forward, "jacobian": jacobian, "curvature": lambda: in_a_graph(x)}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # PyTorch's forward mode uses what it has deprecated.
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("kind", ["penalty", "forward", thorough("jacobian"), thorough("curvature")])
def test_derivatives(kind, cell):
    derivatives = globals()[f"derivatives_on_{BACKEND}"]
    x = random(2, 3, 2)
    stock, fused = pair((2, 3, 2), units=3, cell=cell, return_sequences=True)
    # The stock layer's own loop lacks some of these, and unrolled it has all.
    stock.unroll = True
    expected = derivatives(lambda x: stock(x, training=True), x)[kind]()
    found = derivatives(lambda x: fused(x, training=True), x)[kind]()
    for a, b in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        assert np.abs(numpy(b)).max() > 0.01
        np.testing.assert_allclose(numpy(a), numpy(b), atol=1e-3)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_huge_inputs(cell):
    x = numpy(random(4, 5, 2)).copy()
    x[1, 2, 0] = 9.96921e36
    x[2, 0, 1] = -1e20
    assert_same(pair((4, 5, 2), cell=cell, return_sequences=True), keras.ops.convert_to_tensor(x))


@pytest.mark.parametrize("cell", CELLS)
def test_an_infinite_input_saturates_the_gates(cell):
    x = numpy(random(2, 3, 2)).copy()
    x[1, 1, 0] = np.inf
    stock, fused = pair((2, 3, 2), cell=cell)
    np.testing.assert_allclose(numpy(fused(x)), numpy(stock(x)), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("masked", [False, True])
def test_an_empty_batch(cell, masked):
    _, fused = pair((None, 4, 2), cell=cell, return_sequences=True)
    mask = holes(1, 4)[:0] if masked else None
    assert tuple(fused(keras.ops.zeros((0, 4, 2)), mask=mask).shape) == (0, 4, 5)


def test_weight_files_pass_between_the_fused_and_the_stock_model(tmp_path):
    def build():
        layers = keras.layers
        recurrent = [layers.GRU(2, return_sequences=True), layers.Bidirectional(layers.LSTM(2, return_sequences=True))]
        return keras.Sequential([keras.Input((3, 2)), *recurrent, layers.LSTM(2)])

    x = random(2, 3, 2)
    fuse(build()).save(tmp_path / "fused.keras")
    reloaded = keras.saving.load_model(tmp_path / "fused.keras")
    assert [type(layer) for layer in reloaded.layers] == [type(layer) for layer in fuse(build()).layers]
    for saved, loaded in (reloaded, build()), (build(), fuse(build())):
        saved.save_weights(tmp_path / "model.weights.h5")
        loaded.load_weights(tmp_path / "model.weights.h5")
        np.testing.assert_allclose(numpy(loaded(x)), numpy(saved(x)), atol=1e-5)

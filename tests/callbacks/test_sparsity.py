import keras
import numpy as np
import pytest

import keras_seq as ks

pytestmark = pytest.mark.portable

X = np.random.default_rng(0).normal(size=(320, 20)).astype("float32")


def linear(optimizer):
    model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(1, use_bias=False)])
    model.compile(optimizer, "mse")
    return model


@pytest.mark.parametrize(("target", "c"), [(0.5, 0.0), (0.9, 1.0)])
def test_ends_at_the_target_whatever_c_is_and_keeps_what_matters(target, c):
    model = linear(ks.optimizers.GRDA(0.05, c=c))
    history = model.fit(X, X[:, 3] - X[:, 7], epochs=8, verbose=0, callbacks=[ks.callbacks.Sparsity(target)]).history
    kernel = model.get_weights()[0][:, 0]
    assert history["sparsity"][-1] == (kernel == 0).mean() == pytest.approx(target, abs=0.05)
    assert kernel[[3, 7]] == pytest.approx([1, -1], abs=0.2)


def test_needs_grda():
    with pytest.raises(ValueError, match="compiled with GRDA"):
        linear("adam").fit(X, X[:, 0], verbose=0, callbacks=[ks.callbacks.Sparsity()])

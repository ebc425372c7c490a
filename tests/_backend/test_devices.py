"""What a GPU needs, as far as a CPU can show it."""

import keras
import numpy as np
import pytest

import keras_seq as ks
from keras_seq._backend import precision
from tests.helpers import numpy, tensorflow_only

pytestmark = pytest.mark.portable

BACKEND = keras.backend.backend()
X = np.random.default_rng(0).normal(size=(4, 24, 2)).astype("float32")


def banks():
    return [ks.layers.KernelBank(4, 2), ks.layers.IntervalQuantiles(8, 1, 2)]


@pytest.mark.skipif(BACKEND != "jax", reason="JAX records the precision of each product")
def test_the_banks_ask_for_full_precision(monkeypatch):
    import jax

    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    for bank in banks():
        bank.adapt(X)
        program = str(jax.make_jaxpr(lambda x, bank=bank: bank(x))(X))
        products = program.count("dot_general[") + program.count("conv_general_dilated[")
        assert program.count("precision=(Precision.HIGHEST") == products > 0


@pytest.mark.skipif(BACKEND == "jax", reason="JAX needs no float64")
def test_the_banks_give_the_same_features_by_way_of_float64(monkeypatch):
    monkeypatch.setenv("KERAS_SEQ_NATIVE", "0")
    for bank in banks():
        bank.adapt(X)
        expected = numpy(bank(X))
        with monkeypatch.context() as patch:
            patch.setattr(precision, "_may_round", lambda operand: True)
            np.testing.assert_allclose(numpy(bank(X)), expected, atol=1e-3)


@tensorflow_only
def test_no_optimizer_keeps_a_variable_that_stays_on_the_host():
    table = keras.layers.Embedding(3, 2)
    table.build()
    for optimizer in ks.optimizers.LazyAdam(table_l2=0.1, average=0.9), ks.optimizers.GRDA():
        optimizer.build(table.trainable_variables)
        assert {variable.dtype for variable in optimizer.variables} == {"int64", "float32"}


@pytest.mark.skipif(BACKEND != "torch", reason="only PyTorch's tensors refuse `np.asarray`")
def test_a_tensor_that_numpy_cannot_read_is_taken():
    x = keras.ops.convert_to_tensor(X).requires_grad_()
    model = ks.models.DelayedLSTM(2, 2, 2)
    model.adapt(x, x)
    classifier = ks.models.Conv1DLSTM((24, 2), 2, conv=[], units=2)
    classifier.adapt(x)
    np.testing.assert_allclose(classifier.get_layer("standardize").get_weights()[0], X.mean(axis=(0, 1)), atol=1e-6)
    np.testing.assert_allclose(model.predict(x[0]), model.predict(X[0]))
    np.testing.assert_equal(next(ks.data.array_dataset(x).as_numpy_iterator()), X)
    np.testing.assert_equal(next(ks.data.window_dataset(x, x, 24).as_numpy_iterator())[0], X)
    bank = banks()[0]
    bank.adapt(x)
    assert np.isfinite(numpy(bank(X))).all()

"""What Keras users do with any model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_seq as ks
from tests.helpers import numpy, quantize_skips_layers, thorough

X = np.random.default_rng(0).normal(size=(3, 50, 2)).astype("float32")
IDS = np.array([[0, 1, 2], [2, 2, 1]], "int32")
MODELS = {
    "classifier": (lambda: ks.models.Conv1DLSTM((50, 2), 2, units=4), X, "lstm0"),
    "regressor": (lambda: ks.models.DelayedLSTM(2, 2, 4, delay=1), X, "outputs"),
    "clicks": (lambda: ks.models.AutoDeepFM([3, 3, 3], hidden_units=4), IDS, "relu0"),
}


@pytest.mark.portable
@pytest.mark.parametrize("name", MODELS)
def test_a_hidden_layers_output(name):
    make, x, layer = MODELS[name]
    model = make()
    hidden = model.get_layer(layer).output
    found, outputs = keras.Model(model.input, [hidden, model.output])(x)
    assert found.shape[-1] == hidden.shape[-1]
    np.testing.assert_allclose(numpy(outputs), numpy(model(x)), atol=1e-5)


def test_as_a_layer_its_ends_are_those_of_the_call():
    model = ks.models.AutoFM([3, 3, 3])
    ids = keras.Input((3,), dtype="int32")
    assert model(ids) is model.output
    assert model.input is ids


@pytest.mark.portable
@quantize_skips_layers
@pytest.mark.parametrize("mode", ["int8", thorough("int4"), thorough("float8")])
@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model_is_saved_streamed_and_pruned(name, mode, tmp_path):
    make, x, _ = MODELS[name]
    model = make()
    model.set_weights([weight + 0.1 for weight in model.get_weights()])
    model.quantize(mode)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    wanted = numpy(model(x))
    assert [each.dtype for each in loaded.weights] == [each.dtype for each in model.weights]
    np.testing.assert_array_equal(numpy(loaded(x)), wanted)
    if name == "regressor":
        stream = loaded.stream()
        np.testing.assert_allclose(np.concatenate([stream.push(x[0]), stream.flush()]), wanted[0], atol=1e-4)
    elif name == "clicks":
        np.testing.assert_allclose(numpy(loaded.pruned(warm_start=True)(x)), wanted, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifier", thorough("regressor"), "clicks"])
def test_tensorflows_own_save_has_a_signature_and_no_call_into_python(name, tmp_path):
    make, x, _ = MODELS[name]
    model = make()
    wanted = model.predict_on_batch(x)
    tf.saved_model.save(model, tmp_path)
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()
    (found,) = tf.saved_model.load(tmp_path).signatures["serving_default"](tf.constant(x)).values()
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_subclass_keeps_its_call_and_its_names():
    class Halved(ks.models.AutoFM):
        def __init__(self):
            super().__init__([3, 3, 3])
            self.outputs = keras.layers.Rescaling(0.5)

        def call(self, ids):
            return self.outputs(super().call(ids))

    model = Halved()
    assert model(keras.Input((3,), dtype="int32")) is model.output
    assert numpy(model(IDS)).max() < 0.5

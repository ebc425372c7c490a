import pickle
import tracemalloc

import keras
import numpy as np
import pytest
from scipy import signal

import keras_seq as ks
from keras_seq._backend.tensorflow import tf
from tests.helpers import numpy, quantize_skips_layers, tensorflow_only, thorough
from tests.models._base.test_converters import exported


def small(**options):
    return ks.models.StateSpace(**{"input_dim": 2, "output_dim": 2, "units": 3, "channels": 2, "poles": 3, **options})


def recording(length):
    """With a gap, a missing value and padding."""
    x = np.random.default_rng(length).normal(1, 1, (length, 2)).astype("float32")
    x[3:6] = np.nan
    x[9, 0] = np.nan
    x[-4:] = np.nan
    return x


def streamed(stream, x, size):
    pieces = [stream.push(x[start : start + size]) for start in range(0, len(x), size)]
    return np.concatenate([*pieces, stream.flush()])


def with_slow_poles(model):
    """Their time constants are up to 65 million frames, so the slowest is 1 in float32."""
    model.get_layer("filter0").log_decay.assign([-18.0, -13.0, -9.0])
    model.get_layer("filter0").log_angle.assign([-20.0, -8.0, -12.0])
    return model


@pytest.mark.parametrize("options", [{"delay": 2}, thorough({"output_dim": None, "num_classes": 3, "depth": 3})])
@pytest.mark.portable
def test_a_stream_gives_what_predict_does(options):
    model = small(**options)
    x = recording(70)
    model.adapt(x)
    wanted = model.predict_on_batch(x[None])[0]
    np.testing.assert_allclose(model.predict(x), wanted, atol=2e-5)
    for size in 1, 33:
        np.testing.assert_allclose(streamed(model.stream(), x, size), wanted, atol=2e-5)

    stream = model.stream()
    first = stream.push(x[:20])
    rest = streamed(pickle.loads(pickle.dumps(stream)), x[20:], 50)
    np.testing.assert_allclose(np.concatenate([first, rest]), wanted, atol=2e-5)


@pytest.mark.portable
def test_poles_near_1_do_not_drift():
    model = with_slow_poles(small(depth=1))
    x = recording(30_000)
    wanted = streamed(model.stream(), x, len(x))
    tolerance = 3e-6 * np.abs(wanted).max()
    np.testing.assert_allclose(streamed(model.stream(), x, 1), wanted, atol=tolerance)
    np.testing.assert_allclose(model.predict(x), wanted, atol=tolerance)
    np.testing.assert_allclose(model.predict_on_batch(x[None])[0], wanted, atol=tolerance)


def test_prediction_needs_no_memory_beyond_its_output():
    model = small(depth=1)
    x = recording(100 * 4096)
    model.predict(x[: 2 * 4096])
    model.predict(x[-2 * 4096 :])
    tracemalloc.start()
    outputs = model.predict(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * outputs.nbytes


def test_the_default_recipe_learns_an_integrator_in_raw_units():
    x = np.random.default_rng(0).normal(size=(1, 500, 1)).astype("float32")
    y = 100 + 20 * signal.lfilter([1], [1, -0.999], x - x.mean(), axis=1).astype("float32")
    with_gaps = y.copy()
    with_gaps[:, ::7] = np.nan
    model = ks.models.StateSpace(1, 1, 4, poles=4, depth=1, memory=1000)
    model.compile()
    model.fit(x.repeat(300, axis=0), with_gaps.repeat(300, axis=0), batch_size=1, verbose=0)
    assert isinstance(model.optimizer, ks.optimizers.SOAP)
    assert np.sqrt(np.mean((model.predict(x[0]) - y[0]) ** 2)) < 0.2 * y.std()


@pytest.mark.thorough
@pytest.mark.portable
def test_learns_labels_that_need_the_look_ahead():
    x = np.random.default_rng(0).normal(size=(1600, 20, 1)).astype("float32")
    labels = (np.roll(x[..., 0], -1, axis=1) > 0).astype("int32")
    labels[:, -1] = -1
    model = ks.models.StateSpace(1, num_classes=2, delay=1, depth=1, poles=4)
    model.compile()
    assert model.fit(x, labels, batch_size=8, epochs=2, verbose=0).history["accuracy"][-1] > 0.95


@pytest.mark.thorough
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.portable
def test_mixed_precision_is_near_float32(policy):
    full = small()
    mixed = small(dtype=policy)
    mixed.set_weights(full.get_weights())
    x = recording(40)[None]
    wanted = full.predict_on_batch(x)
    np.testing.assert_allclose(mixed.predict_on_batch(x), wanted, atol=0.02 * np.abs(wanted).max())
    mixed.compile()
    assert np.isfinite(mixed.train_on_batch(x, x)).all()


@pytest.mark.thorough
@quantize_skips_layers
def test_a_quantized_model_streams():
    model = small(depth=1)
    model.quantize("int8")
    x = recording(40)
    np.testing.assert_allclose(streamed(model.stream(), x, 20), numpy(model(x[None]))[0], atol=1e-4)


def format_case(format):
    """Other backends convert in a new TensorFlow process."""
    return format if keras.backend.backend() == "tensorflow" else thorough(format)


@pytest.mark.slow
@pytest.mark.parametrize("format", [format_case("onnx"), format_case("litert")])
@pytest.mark.portable
def test_exports_whole(format, tmp_path):
    model = small(delay=2)
    run = exported(model, format, tmp_path)
    for x in recording(20)[None], np.stack([recording(1100), -recording(1100)]):
        wanted = [streamed(model.stream(), each, len(each)) for each in x]
        np.testing.assert_allclose(run(frames=x)["output_0"], wanted, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_an_exported_step_does_not_drift(format, tmp_path):
    model = with_slow_poles(small(depth=1))
    step = exported(model, format, tmp_path, endpoint="step")
    x = recording(20_000)[:-4]
    state = np.zeros((1, model.state_size()), "float32")
    outputs = []
    for piece in [x[:100], *x[100:, None]]:
        answer = step(frames=piece[None], state=state)
        state = answer["new_state" if format == "onnx" else "state"]
        outputs.append(answer["outputs"][0])
    wanted = streamed(model.stream(), x, len(x))
    np.testing.assert_allclose(np.concatenate(outputs), wanted, atol=3e-6 * np.abs(wanted).max())


@tensorflow_only
@pytest.mark.slow
def test_a_saved_model_serves_and_steps(tmp_path):
    model = small(depth=1)
    model.export(tmp_path / "saved", verbose=False)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    x = recording(100)[None, :-4]
    wanted = streamed(model.stream(), x[0], 100)
    np.testing.assert_allclose(saved.serve(x)[0], wanted, atol=2e-5)
    first = saved.step(x[:, :70], np.zeros((1, model.state_size()), "float32"))
    second = saved.step(x[:, 70:], first["state"])
    np.testing.assert_allclose(second["outputs"][0], wanted[70:], atol=2e-5)


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.portable
@pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs the JAX backend")
@pytest.mark.filterwarnings("ignore:The `native_serialization` parameter:DeprecationWarning")  # Keras passes it.
def test_a_saved_model_from_jax_takes_any_length(tmp_path):
    model = small(depth=1)
    model.export(tmp_path / "saved", verbose=False)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    for x in recording(20), recording(100):
        np.testing.assert_allclose(saved.serve(x[None])[0], streamed(model.stream(), x, 100), atol=2e-5)


@pytest.mark.parametrize("wrong", [{"depth": 0}, {"channels": 0}, {"units": [4, 4]}, {"delay": -1}, {"memory": 0}])
def test_refuses_bad_arguments(wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must be"):
        small(**wrong)

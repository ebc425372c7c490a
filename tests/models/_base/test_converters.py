"""Each exported file in its own runtime."""

import sys

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from ai_edge_litert.interpreter import Interpreter

import keras_seq as ks
from tests.helpers import quantize_skips_layers, thorough

pytestmark = [pytest.mark.slow, quantize_skips_layers]
FORMATS = ["onnx", "litert"]


def signals(count, length):
    """Smooth, so that whitening is on. With padding, whole frames missing, and one value missing."""
    rng = np.random.default_rng(length)
    waves = np.sin(np.arange(length)[:, None] * rng.uniform(0.05, 0.2, (count, 1, 2)))
    x = (5 + 3 * waves + 1e-3 * rng.normal(size=waves.shape)).astype("float32")
    x[0, length // 2 :] = np.nan
    x[-1, 3:5] = np.nan
    x[-1, 9, 0] = np.nan
    return x


def with_perturbed_weights(model):
    rng = np.random.default_rng(0)
    model.set_weights([weight + rng.uniform(0, 0.1, weight.shape) for weight in model.get_weights()])
    return model


def exported(model, format, folder, **options):
    """Exports the model, and returns a function that runs the file. Its inputs and outputs are arrays by name."""
    path = str(folder / ("model.onnx" if format == "onnx" else "model.tflite"))
    model.export(path, format=format, verbose=False, **options)
    if format == "litert":
        interpreter = Interpreter(path)  # It has only the built-in ops.
        return interpreter.get_signature_runner("serving_default")
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_alike(run, predict, name, *batches):
    for x in batches:
        np.testing.assert_allclose(run(**{name: x})["output_0"], predict(x), atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "options", [{}, thorough({"readout": "last", "conv": [[16, 4], ["avg", 3, 2]], "whiten": True})]
)
def test_a_classifier_of_signals(format, options, tmp_path):
    model = with_perturbed_weights(ks.models.Conv1DLSTM((100, 2), 3, units=8, **options))
    model.adapt(signals(20, 100))
    assert model.get_layer("whiten").get_weights()[0].any()
    batches = [signals(3, 100), signals(2, 100)[1:]]
    if format == "onnx":  # Only it takes another length.
        batches.append(signals(2, 37))
    assert_alike(exported(model, format, tmp_path), model, "signals", *batches)


@pytest.mark.portable
@pytest.mark.parametrize("format", FORMATS)
def test_a_regressor_whole_and_step_by_step(format, tmp_path):
    model = with_perturbed_weights(ks.models.DelayedLSTM(2, 1, 4, delay=2))
    x = signals(2, 20)
    model.adapt(list(x))
    assert_alike(exported(model, format, tmp_path), model.predict_on_batch, "frames", x, signals(2, 1100)[1:])
    step = exported(model, format, tmp_path, endpoint="step")
    state = np.zeros((1, 8), "float32")
    outputs = []
    for frame in [*x[1], x[1, -1], x[1, -1]]:
        answer = step(frames=frame[None, None], state=state)
        state = answer["new_state" if format == "onnx" else "state"]
        outputs.append(answer["outputs"][0, 0])
    np.testing.assert_allclose(outputs[2:], model.predict_on_batch(x)[1], atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("mode", [None, "int8", thorough("int4")])
def test_a_click_model_on_unseen_values(format, mode, tmp_path):
    frame = pd.DataFrame(
        {"site": list("abca"), "price": [1.0, 2.5, np.nan, 9.0], "tags": [["p"], [], ["p", "q"], ["q"]]}
    )
    if mode:
        encoder = ks.data.FieldEncoder(1, categorical=["price"]).fit(frame.drop(columns="tags"))
    else:
        encoder = ks.data.FieldEncoder(1, categorical=()).fit(frame)
    model = with_perturbed_weights(ks.models.AutoDeepFM(encoder.fields_, order=3, hidden_units=4, cross_layers=1))
    if mode:
        model.quantize(mode)
    x = encoder.transform(pd.concat([frame, frame.assign(site="new", price=99)]))
    x[0, 0] = -5
    x[1, 0] = 1000
    assert_alike(exported(model, format, tmp_path), model, "ids", x, x[:1])


@pytest.mark.parametrize("format", FORMATS)
def test_our_layers_in_a_model_of_the_users(format, tmp_path):
    stack = [
        keras.layers.Masking(),
        ks.layers.FusedGRU(3, go_backwards=True, return_sequences=True),
        ks.layers.FusedLSTM(2),
    ]
    for layer in stack:
        layer.supports_masking = True  # In Keras 3.16, a recurrent layer passes no mask on without this.
    model = keras.Sequential([keras.Input((12, 2), name="x"), *stack])
    x = np.nan_to_num(signals(3, 12))
    wanted = model(x)
    path = str(tmp_path / "model.tflite")
    model.export(path, format=format, verbose=False)
    if format == "onnx":
        session = onnxruntime.InferenceSession(path)
        (found,) = session.run(None, {session.get_inputs()[0].name: x})
    else:
        (found,) = Interpreter(path).get_signature_runner("serving_default")(x=x).values()
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.fixture(scope="module")
def classifier():
    members = ["differences", "quantiles"]
    return ks.estimators.SignalClassifier(members, random_state=0, verbose=0).fit(signals(12, 32), np.arange(12) % 3)


@pytest.mark.parametrize("format", FORMATS)
def test_an_estimator_of_signals(format, classifier, tmp_path):
    assert classifier.members_["weight"].all()
    assert_alike(
        exported(classifier, format, tmp_path), classifier.predict_proba, "signals", signals(3, 32), signals(1, 50)
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"endpoint": "step"}, ValueError, "Only a model of recordings has a step"),
        ({"preprocessing": 1}, ValueError, "Only a SavedModel takes raw columns"),
        ({"dtype": "mixed_bfloat16"}, ValueError, "computes in bfloat16"),
        ({"without": "tf2onnx"}, ModuleNotFoundError, r"needs the package tf2onnx.*keras_seq\[onnx\]"),
    ],
)
def test_refusals(options, error, message, tmp_path, monkeypatch):
    model = ks.models.AutoFM([3, 3], dtype=options.pop("dtype", None))
    monkeypatch.setitem(sys.modules, options.pop("without", "nothing"), None)
    with pytest.raises(error, match=message):
        model.export(tmp_path / "model.onnx", format="onnx", **options)
    assert not list(tmp_path.iterdir())

"""What the manual promises of every estimator, and of a user's own member in it."""

import functools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import keras_seq as ks
from keras_seq.estimators import (
    ClickClassifier,
    SequenceClassifier,
    SequenceRegressor,
    SignalClassifier,
    SignalRegressor,
)
from keras_seq.estimators._base import training
from tests.helpers import run_python, tensorflow_only, thorough

pytestmark = [pytest.mark.portable]

layers = keras.layers
RNG = np.random.default_rng(0)
SIGNALS, PITCHES = ks.datasets.make_signals(160, length=16, channels=2, num_classes=2, noise=0.05)
SIGNALS[::3, 12:] = np.nan
FRAMES = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["flow", "heat"]).assign(valve=1.0)
LEVELS = (FRAMES["flow"] + FRAMES["flow"].shift(fill_value=0)).rename("level")
CLICKS = pd.DataFrame({"site": RNG.choice(["news", "shop"], 300), "price": RNG.uniform(1, 9, 300)})
CLICKS["device"] = RNG.choice(["phone", "desk"], 300)
CLICKED = np.where((CLICKS["site"] == "shop") & (CLICKS["device"] == "phone"), "yes", "no")


class Flat(ks.estimators.Member):
    def build(self, task):
        hidden = [
            layers.Conv1D(16, 5, activation="relu"),
            layers.MaxPooling1D(8),
            layers.Flatten(),
            layers.Dropout(0.1),
        ]
        model = keras.Sequential([keras.Input(task.input_shape), *hidden, layers.Dense(task.num_outputs)])
        model.compile(keras.optimizers.Adam(0.03))
        return model


class Causal(ks.estimators.Member):
    def build(self, task):
        frames = keras.Input(task.input_shape)
        filtered = layers.Conv1D(4, 2, padding="causal", dilation_rate=1)(frames)
        remembered = ks.layers.FusedLSTM(3, return_sequences=True)(filtered)
        return keras.Model(frames, layers.Dense(task.num_outputs)(layers.Concatenate()([filtered, remembered])))


class Embedded(ks.estimators.Member):
    def build(self, task):
        hidden = [ks.layers.FieldEmbedding(task.fields, 4), layers.Flatten(), layers.Dense(8, "relu")]
        return keras.Sequential([keras.Input(task.input_shape), *hidden, layers.Dense(1)])


#: Each estimator's quickest member, a user's own, and its data.
JOBS = {
    SignalClassifier: ("quantiles", Flat(), SIGNALS, np.array(["low", "high"])[PITCHES]),
    SignalRegressor: ("differences", Flat(), SIGNALS, PITCHES * 10.0 + 5),
    SequenceClassifier: ("linear", Causal(), FRAMES, np.where(LEVELS > 0, "up", "down")),
    SequenceRegressor: ("linear", Causal(), FRAMES, LEVELS),
    ClickClassifier: ("additive", Embedded(), CLICKS, CLICKED),
}
every_estimator = pytest.mark.parametrize("kind", JOBS, ids=lambda kind: kind.__name__)


@functools.cache
def fitted(kind):
    """With both members in the model, whatever their weights."""
    ours, own, x, y = JOBS[kind]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_seq.estimators._base.blend._shares", lambda stack, _: np.full(len(stack), 1 / len(stack)))
        return kind(members=[ours, own], random_state=0, verbose=0).fit(x, y)


def outputs(estimator, x):
    return np.asarray(estimator.predict_proba(x) if is_classifier(estimator) else estimator.predict(x))


def model_inputs(estimator, x):
    if isinstance(estimator, ClickClassifier):
        return estimator.encoder_.transform(x)
    return x if x.ndim == 3 else x.to_numpy("float32")[None]


@pytest.mark.slow
@every_estimator
def test_a_users_member_learns_and_is_saved_with_the_rest(kind, tmp_path):
    _, own, x, _ = JOBS[kind]
    estimator = fitted(kind)
    assert estimator.members_.set_index("name")["score"][own.name] > 0.8
    estimator.save(tmp_path / "model.keras")
    loaded = ks.estimators.load(tmp_path / "model.keras")
    assert loaded.members[1] == own.name
    for copy in loaded, pickle.loads(pickle.dumps(estimator)):
        np.testing.assert_array_equal(outputs(copy, x), outputs(estimator, x))
    found = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(model_inputs(estimator, x))
    np.testing.assert_allclose(found.ravel(), outputs(estimator, x).ravel(), atol=1e-3)


@pytest.mark.slow
def test_a_users_member_streams_and_ignores_padding():
    stream = fitted(SequenceRegressor).stream()
    pieces = [stream.push(FRAMES[start : start + 100]) for start in (0, 100, 200)]
    np.testing.assert_allclose(np.concatenate(pieces), fitted(SequenceRegressor).predict(FRAMES), atol=1e-4)
    beside_a_longer = fitted(SignalClassifier).predict_proba([*SIGNALS, np.tile(SIGNALS[1], (3, 1))])
    np.testing.assert_allclose(beside_a_longer[:-1], fitted(SignalClassifier).predict_proba(SIGNALS), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "stack", "message"),
    [
        (SignalClassifier, lambda: [layers.Flatten(), layers.Dense(2, "softmax")], "must give logits"),
        (SignalRegressor, lambda: [layers.Dense(1)], r"must turn \(None, 16, 2\) into \(None, 1\)"),
        (SequenceRegressor, lambda: [layers.Conv1D(1, 3, padding="same")], "cannot run on a stream"),
        (SequenceRegressor, lambda: [layers.Bidirectional(layers.GRU(1, return_sequences=True), "sum")], "on a stream"),
    ],
)
def test_an_unsuitable_member_is_refused_before_it_trains(kind, stack, message, monkeypatch):
    class Own(ks.estimators.Member):
        def build(self, task):
            return keras.Sequential([keras.Input(task.input_shape), *stack()])

    monkeypatch.setattr(training, "train", None)
    with pytest.raises(ValueError, match=message):
        kind(members=[Own()], verbose=0).fit(*JOBS[kind][2:])


@tensorflow_only
@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("format", ["tf_saved_model", "onnx", thorough("litert")])
def test_an_export_gives_the_same_numbers_and_carries_the_schema(kind, format, tmp_path):
    import onnxruntime
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    estimator = fitted(kind)
    raw = JOBS[kind][2]
    x = model_inputs(estimator, raw)
    path = tmp_path / "exported"
    estimator.export(path, format)
    if format == "tf_saved_model":
        served = tf.saved_model.load(path)
        found = served.serve({name: raw[name].to_numpy() for name in raw} if kind is ClickClassifier else x)
        notes = (path / "assets.extra/keras_seq.json").read_text()
    elif format == "onnx":
        session = onnxruntime.InferenceSession(path)
        (found,) = session.run(None, {session.get_inputs()[0].name: x})
        notes = session.get_modelmeta().custom_metadata_map["keras_seq"]
    else:
        run = Interpreter(str(path)).get_signature_runner()
        (found,) = run(**dict.fromkeys(run.get_input_details(), x)).values()
        notes = estimator._notes()
        assert notes.encode() in path.read_bytes()
    assert json.loads(notes).items() >= json.loads(estimator.schema_.to_json()).items()
    np.testing.assert_allclose(np.ravel(found), outputs(estimator, raw).ravel(), atol=2e-4)
    assert json.loads(notes)["classes"] == list(getattr(estimator, "classes_", []))


@tensorflow_only
@pytest.mark.slow
def test_the_exported_step_of_mixed_members(tmp_path):
    import onnxruntime

    estimator = fitted(SequenceRegressor)
    estimator.export(tmp_path / "step.onnx", "onnx", endpoint="step")
    step = onnxruntime.InferenceSession(tmp_path / "step.onnx")
    state = np.zeros((1, step.get_inputs()[1].shape[1]), "float32")
    for frame, expected in zip(FRAMES.to_numpy("float32")[:30], estimator.predict(FRAMES), strict=False):
        output, state = step.run(["outputs", "new_state"], {"frames": frame[None, None], "state": state})
        assert output.item() == pytest.approx(expected, abs=1e-4)


@tensorflow_only
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_loads_and_fits_without_tensorflow(backend, tmp_path):
    jobs = [(fitted(kind), x, y, outputs(fitted(kind), x), ours) for kind, (ours, _, x, y) in JOBS.items()]
    for estimator, *_ in jobs:
        estimator.save(tmp_path / f"{type(estimator).__name__}.keras")
    (tmp_path / "jobs").write_bytes(pickle.dumps([(type(job[0]).__name__, *job[1:]) for job in jobs]))
    code = """
import pathlib, pickle, sys
sys.modules["tensorflow"] = None
import keras_seq as ks, numpy as np
folder = pathlib.Path(sys.argv[1])
for name, x, y, expected, member in pickle.loads((folder / "jobs").read_bytes()):
    estimator = ks.estimators.load(folder / f"{name}.keras")
    np.testing.assert_allclose(getattr(estimator, "predict_proba", estimator.predict)(x), expected, atol=1e-3)
    if name in ("SignalClassifier", "ClickClassifier"):
        print(estimator.set_params(members=[member]).fit(x, y).score(x, y) > 0.9)
"""
    assert run_python("-c", code, tmp_path, KERAS_BACKEND=backend).split() == ["True", "True"]


def test_random_state_alone_fixes_the_model():
    def outputs_after(seed):
        keras.utils.set_random_seed(seed)
        return outputs(SignalClassifier([Flat()], random_state=0, verbose=0).fit(SIGNALS[:24], PITCHES[:24]), SIGNALS)

    np.testing.assert_array_equal(outputs_after(1), outputs_after(2))


@pytest.mark.parametrize("kind", [SignalClassifier, ClickClassifier], ids=lambda kind: kind.__name__)
def test_threads_share_one_estimator(kind):
    ours, _, x, y = JOBS[kind]
    estimator = kind(members=[ours], random_state=0, verbose=0).fit(x, y)
    assert estimator.score(x, y) > 0.9
    expected = estimator.predict_proba(x[:5])
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(estimator.predict_proba, [x[:5]] * 60):
            np.testing.assert_array_equal(found, expected)


@tensorflow_only
@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SignalClassifier(verbose=0))
    grid = {"signalclassifier__members": [["quantiles"], ["kernels"]]}
    assert (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(SIGNALS[..., 0], PITCHES).best_score_
        > 0.8
    )


def test_scorers_of_probabilities_take_a_classifier_of_tables():
    estimator = SequenceClassifier(members=["linear"], verbose=0)
    assert cross_val_score(estimator, *JOBS[SequenceClassifier][2:], cv=2, scoring="roc_auc").min() > 0.9


_WEIGHT_IS_COPIES = "check_sample_weight_equivalence_on_dense_data"
#: Rows of a recording depend on each other, and an `X` with one axis is a recording of one feature.
_NOT_FOR_RECORDINGS = ["check_methods_sample_order_invariance", "check_methods_subset_invariance", "check_fit1d"]
#: Repeating a row changes the batches and the split, so it is not the same as weighing it.
NOT_APPLICABLE = {
    SequenceClassifier: [*_NOT_FOR_RECORDINGS, _WEIGHT_IS_COPIES],
    SequenceRegressor: [*_NOT_FOR_RECORDINGS, _WEIGHT_IS_COPIES],
    ClickClassifier: [_WEIGHT_IS_COPIES],
}


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="makes hundreds of models, and PyTorch compiles none")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", [SignalClassifier, SignalRegressor, SequenceClassifier, SequenceRegressor, thorough(ClickClassifier)]
)
def test_scikit_learns_checks(kind):
    member = "linear_quantiles" if kind is SignalRegressor else JOBS[kind][0]
    estimator = kind(members=[member], verbose=0)
    results = check_estimator(estimator, on_fail=None)
    failed = {each["check_name"]: repr(each["exception"])[:300] for each in results if each["status"] == "failed"}
    assert sum(each["status"] == "passed" for each in results) > 45
    assert {name: error for name, error in failed.items() if name not in NOT_APPLICABLE.get(kind, [])} == {}

"""What every public class must do. A new class fails here until it has a case."""

import inspect
import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import keras_seq as ks
from tests.helpers import numpy, run_python, tensorflow_only, thorough

pytestmark = pytest.mark.portable

RNG = np.random.default_rng(0)
SIGNALS, IDS, LABELS = RNG.normal(size=(6, 5, 3)).astype("float32"), RNG.integers(0, 3, (6, 3)), np.arange(6) % 2


def around(*layers, x=SIGNALS, optimizer="adam", loss="binary_crossentropy", **options):
    head = [keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype), *layers, *head])
    model.compile(optimizer, loss, **options)
    return model, x, LABELS


def adapted(layer):
    layer.adapt(SIGNALS)
    return layer


def counted(layer):
    layer.add(IDS, LABELS)
    return layer


def alone(model, x, y):
    model.compile()
    return model, x, y


#: How to make one, and how to put it in a compiled model with data.
CASES = {
    "FusedLSTM": (lambda: ks.layers.FusedLSTM(2, return_sequences=True), around),
    "FusedGRU": (lambda: ks.layers.FusedGRU(2, go_backwards=True), around),
    "FieldEmbedding": (
        lambda: ks.layers.FieldEmbedding([3, 3, 3], 2, l2=0.1),
        lambda it: around(it, x=IDS.astype("int32")),
    ),
    "FieldFeatures": (
        lambda: ks.layers.FieldFeatures([3, 3, 3], max_ids=5),
        lambda it: around(it, x=IDS.astype("int32")),
    ),
    "LabelStatistics": (
        lambda: ks.layers.LabelStatistics([3, 3, 3], [(0,), (2, 0, 1)], buckets=64),
        lambda it: around(counted(it), x=IDS.astype("int32")),
    ),
    "GatedInteractions": (lambda: ks.layers.GatedInteractions(3, [(0, 1, 4)]), around),
    "KernelBank": (lambda: ks.layers.KernelBank(4, 2, differences=1), lambda it: around(adapted(it))),
    "IntervalQuantiles": (lambda: ks.layers.IntervalQuantiles(4, 1, 2), lambda it: around(adapted(it))),
    "LinearRecurrence": (lambda: ks.layers.LinearRecurrence(2, 3, memory=10), around),
    "GRDA": (lambda: ks.optimizers.GRDA(0.5, 0.001, 0.6), lambda it: around(optimizer=it)),
    "LazyAdam": (lambda: ks.optimizers.LazyAdam(0.1, 0.8, average=0.5), lambda it: around(optimizer=it)),
    "SOAP": (lambda: ks.optimizers.SOAP(0.1, 0.8, 0.9, 1e-7, 2, 20), lambda it: around(optimizer=it)),
    "WeightedBinaryCrossentropy": (lambda: ks.losses.WeightedBinaryCrossentropy(3.0), lambda it: around(loss=it)),
    "QuantileLoss": (lambda: ks.losses.QuantileLoss((0.7,)), lambda it: around(loss=it)),
    "PreciseAUC": (lambda: ks.metrics.PreciseAUC(name="area"), lambda it: around(metrics=[it])),
    "Conv1DLSTM": (
        lambda: ks.models.Conv1DLSTM((5, 3), 2, [(3, 2), ("max", 2, 2)], 2, 0.1, 0.0),
        lambda it: alone(it, SIGNALS, LABELS),
    ),
    "DelayedLSTM": (lambda: ks.models.DelayedLSTM(3, 3, 2, delay=1), lambda it: alone(it, SIGNALS, SIGNALS)),
    "StateSpace": (
        lambda: ks.models.StateSpace(3, 3, 2, delay=1, channels=2, poles=3, depth=1, memory=10),
        lambda it: alone(it, SIGNALS, SIGNALS),
    ),
    "WindowForecaster": (
        lambda: ks.models.WindowForecaster(3, 2, past=1, known=1, quantiles=(0.2, 0.5), units=4),
        lambda it: alone(it, SIGNALS, SIGNALS[:, 3:, :1]),
    ),
    "AutoFM": (lambda: ks.models.AutoFM({"z": 3, 7: 3, "a": 3}, 2, order=3), lambda it: alone(it, IDS, LABELS)),
    "AutoDeepFM": (
        lambda: ks.models.AutoDeepFM([3, 3, 3], interactions=[(2, 0)], search=False, hidden_units=2),
        lambda it: alone(it, IDS, LABELS),
    ),
}
#: The arguments of a quick one, and its data.
ESTIMATORS = {
    "SignalClassifier": ({"members": ["quantiles"], "class_weight": {"b": 2}}, SIGNALS, list("ababab")),
    "ClickClassifier": ({"members": ["search"], "kinds": {"1": "category"}}, IDS, list("ababab")),
    "SignalRegressor": ({"members": ["kernels"]}, SIGNALS, LABELS / 2),
    "SequenceClassifier": ({"members": ["narrow"], "delay": 1}, SIGNALS, SIGNALS[..., 0] > 0),
    "SequenceRegressor": ({"members": ["narrow"]}, SIGNALS, SIGNALS[..., :2]),
    "Forecaster": ({"horizon": 2, "quantiles": (0.2,)}, pd.DataFrame({"sales": SIGNALS.ravel()}), "sales"),
}
# Outside `jit`, JAX compiles each of these layers' many ops alone.
SLOW = {"KernelBank", "IntervalQuantiles"} if keras.backend.backend() == "jax" else set()
PARTS = [ks.layers, ks.optimizers, ks.losses, ks.metrics, ks.models]


def test_every_class_has_a_case_and_every_name_is_documented():
    assert set(CASES) == {name for part in PARTS for name in part.__all__ if inspect.isclass(getattr(part, name))}
    assert set(ESTIMATORS) == set(ks.estimators.__all__) - {"load", "Member", "Schema"}
    for part in (ks, *(getattr(ks, name) for name in ks.__all__ if name != "show_versions")):
        assert [name for name in part.__all__ if not getattr(part, name).__doc__] == []


@pytest.mark.parametrize("name", [thorough(name) if name in SLOW else name for name in CASES])
def test_conforms(name, tmp_path):
    make, use = CASES[name]
    thing = make()
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(thing))
    assert (type(copy), copy.get_config()) == (type(thing), thing.get_config())

    model, x, y = use(thing)
    before = [numpy(weight).copy() for weight in model.trainable_weights]
    assert np.isfinite(model.fit(x, y, epochs=2, verbose=0).history["loss"]).all()
    assert all((numpy(new) != old).any() for new, old in zip(model.trainable_weights, before, strict=True))
    outputs = numpy(model(x))
    np.testing.assert_allclose(numpy(model(x[:1])), outputs[:1], atol=1e-5)

    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(numpy(reloaded(x)), outputs)
    np.testing.assert_equal(*([numpy(v) for v in each.optimizer.variables] for each in (reloaded, model)))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_conforms(name, tmp_path):
    arguments, x, y = ESTIMATORS[name]
    fitted = clone(getattr(ks.estimators, name)(**arguments, random_state=0, verbose=0)).fit(x, y)
    fitted.save(tmp_path / "estimator.keras")
    loaded = pickle.loads(pickle.dumps(ks.estimators.load(tmp_path / "estimator.keras")))
    assert (type(loaded), loaded.get_params()) == (type(fitted), fitted.get_params())
    assert loaded.members_.equals(fitted.members_)
    assert loaded.schema_ == fitted.schema_
    np.testing.assert_array_equal(loaded.predict(x), fitted.predict(x))
    np.testing.assert_equal(loaded.model_.get_weights(), fitted.model_.get_weights())


@tensorflow_only
@pytest.mark.parametrize("policy", ["mixed_bfloat16", thorough("mixed_float16")])
@pytest.mark.parametrize("name", ["Conv1DLSTM", "DelayedLSTM", "AutoDeepFM"])
def test_mixed_precision_is_near_float32(name, policy):
    full, x, y = CASES[name][1](CASES[name][0]())
    mixed = type(full).from_config({**full.get_config(), "dtype": policy})
    mixed.set_weights(full.get_weights())
    for training in (True, False):
        np.testing.assert_allclose(numpy(mixed(x, training=training)), numpy(full(x, training=training)), atol=0.03)
    mixed.compile()
    assert np.isfinite(mixed.train_on_batch(x, y)).all()


@pytest.mark.slow
@pytest.mark.thorough
def test_a_new_process_on_another_backend_loads_and_trains(tmp_path):
    for name in ("GRDA", "Conv1DLSTM", "DelayedLSTM", "AutoFM"):
        model, x, y = CASES[name][1](CASES[name][0]())
        model.optimizer.build(model.trainable_variables)
        model.save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / name, x=x, y=y, outputs=numpy(model(x)))
    code = """
import pathlib, sys, keras, keras_seq, numpy as np
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.keras")):
    model, data = keras.saving.load_model(path), np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(model.predict_on_batch(data["x"]), data["outputs"], atol=1e-5)
    assert path.stem == "GRDA" or not model.jit_compile or keras.backend.backend() == "jax"
    print(np.isfinite(model.train_on_batch(data["x"], data["y"])).all())
"""
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[keras.backend.backend()]
    assert run_python("-c", code, tmp_path, KERAS_BACKEND=other).split() == ["True"] * 4


@pytest.mark.parametrize("name", ["Conv1DLSTM", "AutoDeepFM"])
def test_logits_are_those_behind_the_probabilities(name):
    squashed, x, y = CASES[name][1](CASES[name][0]())
    plain = type(squashed).from_config({**squashed.get_config(), "logits": True})
    plain.set_weights([weight + 0.1 for weight in squashed.get_weights()])
    squashed.set_weights(plain.get_weights())
    squash = keras.ops.softmax if name == "Conv1DLSTM" else keras.ops.sigmoid
    np.testing.assert_allclose(numpy(squash(plain(x))), numpy(squashed(x)), atol=1e-6)
    plain.compile()
    np.testing.assert_allclose(plain.test_on_batch(x, y), squashed.test_on_batch(x, y), atol=1e-4)

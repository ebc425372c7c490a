"""Files that releases 0.2 and 0.3 stored open whole, on every backend. They never change. `write.py` made most."""

import json
import pickle
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.cli import main
from tests.helpers import ROOT, tensorflow_only
from tests.stored import write

pytestmark = pytest.mark.portable

FOLDERS = [ROOT / "tests/stored/version_2", ROOT / "tests/stored/version_3"]
in_each_folder = pytest.mark.parametrize("stored", FOLDERS, ids=lambda folder: folder.name)


def expected_of(stored, part):
    return json.loads((stored / "expected.json").read_text())[part]


def for_each_file(part):
    cases = [(folder, name) for folder in FOLDERS for name in expected_of(folder, part)]
    return pytest.mark.parametrize(("stored", "name"), cases, ids=lambda value: getattr(value, "name", value))


def log_of(stored):
    return pd.read_csv(stored / "clicks.csv").drop(columns="click")


@for_each_file("estimators")
def test_estimators_predict_what_they_did(stored, name, tmp_path):
    x, _ = write.estimator_data(stored)[name]
    estimators = [ks.estimators.load(stored / f"{name}.keras")]
    # The pickles of version 2 hold pandas 3's strings, which pandas 2.2 cannot read.
    is_pandas_too_old = stored.name == "version_2" and pd.__version__.startswith("2.2.")
    if not is_pandas_too_old:
        pickled = pickle.loads((stored / f"{name}.pickle").read_bytes())
        pickled.save(tmp_path / "again.keras")
        estimators += [pickled, ks.estimators.load(tmp_path / "again.keras")]
    for estimator in estimators:
        assert type(estimator).__name__ == name
        if name != "Forecaster":  # Its table also has the time and the series' keys.
            assert estimator.schema_.names == (list(x) if isinstance(x, pd.DataFrame) else None)
        assert list(estimator.schema_.classes) == list(getattr(estimator, "classes_", []))
        np.testing.assert_allclose(write.outputs_of(estimator, x), expected_of(stored, "estimators")[name], atol=1e-3)


@in_each_folder
@pytest.mark.parametrize("name", ["fitted", "hashed", "grown", "binned", "half"])
def test_pickled_encoders_give_the_same_rows(stored, name, tmp_path):
    encoder = pickle.loads((stored / "encoders.pickle").read_bytes())[name]
    encoder.save(tmp_path / "again.json")
    for each in encoder, ks.data.FieldEncoder.load(tmp_path / "again.json"), pickle.loads(pickle.dumps(encoder)):
        np.testing.assert_allclose(
            each.transform(log_of(stored)[:20]), expected_of(stored, "encoders")[name], atol=1e-6
        )


@in_each_folder
def test_the_saved_encoder_gives_the_same_rows(stored):
    encoder = ks.data.FieldEncoder.load(stored / "encoder.json")
    np.testing.assert_allclose(
        encoder.transform(log_of(stored)[:20]), expected_of(stored, "encoders")["fitted"], atol=1e-6
    )


@in_each_folder
def test_the_table_has_the_same_rows_and_belongs_to_the_saved_encoder(stored):
    table = ks.data.hdf5_dataset(stored / "table.h5", shuffle=True, seed=1, batch_size=8)
    assert next(table.as_numpy_iterator())[0].tolist() == expected_of(stored, "encoders")["shuffled table"]
    model = ks.models.AutoFM(ks.data.FieldEncoder.load(stored / "encoder.json").fields_)
    assert model.predict(table, verbose=0).shape == (len(log_of(stored)), 1)


@tensorflow_only
@in_each_folder
def test_a_checkpoint_resumes_to_the_same_end(stored, tmp_path):
    from tests.callbacks import runs

    shutil.copytree(stored / "run", tmp_path / "run")
    model = runs.train(tmp_path / "run", model=runs.make_model(seed=5))
    np.testing.assert_allclose(model.history.history["val_loss"], expected_of(stored, "val_loss"), atol=1e-4)


def test_the_weights_and_the_run_of_a_fused_model(tmp_path):
    def make():
        stack = [keras.layers.Bidirectional(keras.layers.GRU(2, return_sequences=True)), keras.layers.LSTM(2)]
        return keras.Sequential([keras.Input((3, 1)), *stack, keras.layers.Dense(1)])

    run = shutil.copytree(FOLDERS[0] / "fused", tmp_path / "run")
    restored = ks.layers.fuse(make())
    ks.callbacks.Checkpoint(run).restore(restored, "best")
    restored.save_weights(tmp_path / "today.weights.h5")
    loaded = [
        ks.layers.fuse(make(), weights=path) for path in (run / "fused.weights.h5", tmp_path / "today.weights.h5")
    ]
    for model in restored, *loaded:
        found = model.predict_on_batch(np.arange(6.0).reshape(2, 3, 1))
        np.testing.assert_allclose(found, json.loads((run / "outputs.json").read_text()), atol=1e-4)


@for_each_file("fit")
def test_runs_of_fit_predict_what_they_did(stored, name, tmp_path):
    log = write.FIT_COMMANDS[name].split()[1]
    output = tmp_path / "predictions.csv"
    assert main(["predict", str(stored / "fit" / name), str(stored / log), "--output", str(output)]) == 0
    found = pd.read_csv(output)[:20].drop(columns="file", errors="ignore")
    expected = pd.DataFrame(expected_of(stored, "fit")[name]).drop(columns="file", errors="ignore")
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)

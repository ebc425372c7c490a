"""Files that release 0.1 stored open whole, on every backend. They were written on TensorFlow, and never change."""

import json
import pickle
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.cli._run import read_settings
from tests.helpers import ROOT, numpy, tensorflow_only
from tests.stored import pins

pytestmark = pytest.mark.portable

STORED = ROOT / "tests/stored/version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
PINNED = json.loads((STORED / "pins.json").read_text())


@pytest.mark.parametrize("name", ["Conv1DLSTM", "DelayedLSTM", "AutoDeepFM", "sequential"])
def test_models(name):
    model = keras.saving.load_model(STORED / f"{name}.keras")
    np.testing.assert_allclose(numpy(model(np.array(EXPECTED[name]["x"]))), EXPECTED[name]["outputs"], atol=1e-4)
    assert int(numpy(model.optimizer.iterations)) == 1


def test_data_files():
    frame = pd.DataFrame(EXPECTED["frame"])
    assert ks.data.FieldEncoder.load(STORED / "encoder.json").transform(frame).tolist() == EXPECTED["ids"]
    table = ks.data.hdf5_dataset(STORED / "table.h5", shuffle=True, seed=1)
    assert next(table.as_numpy_iterator())[0].tolist() == EXPECTED["shuffled ids"]
    assert [each.tolist() for each in ks.data.load_sequences(STORED / "sequences.h5")["x"]] == [[1, 2], [3]]
    records = next(ks.data.tfrecord_dataset(STORED / "records").as_numpy_iterator())
    assert (records["x"].dtype, records["x"].tolist()) == ("int16", [[1, 2], [3, -1]])
    assert read_settings(STORED)["facts"] == {"classes": ["down", "up"]}


@tensorflow_only
def test_a_checkpoint_resumes_to_the_same_end(tmp_path):
    from tests.callbacks import runs

    shutil.copytree(STORED / "run", tmp_path / "run")
    model = runs.train(tmp_path / "run", model=runs.make_model(seed=5))
    np.testing.assert_allclose(model.history.history["val_loss"], EXPECTED["val_loss"], atol=1e-4)


@pytest.mark.parametrize("name", pins.MODELS)
def test_weights_load_into_a_default_model(name):
    make, x = pins.MODELS[name]
    model = make()
    model.load_weights(STORED / f"{name}.weights.h5")
    np.testing.assert_allclose(numpy(model(x)), PINNED["outputs"][name], atol=1e-5)


def test_encoders_give_the_same_ids():
    stored = pickle.loads((STORED / "encoders.pickle").read_bytes())
    for encoder in stored["fitted"], pickle.loads(pickle.dumps(stored["fitted"])):
        assert encoder.transform(pins.LOG).tolist() == PINNED["ids"]
    # It was pickled after `partial_fit` on 80 rows. These ids are what release 0.2 gives for it.
    assert stored["half"].transform(pins.LOG[:4]).tolist() == [
        [2, 3, 4, 10, 3],
        [4, 6, 5, 4, 2],
        [2, 9, 3, 2, 3],
        [2, 6, 7, 6, 2],
    ]
    assert stored["hashed"].transform(pins.LOG).tolist() == PINNED["hashed ids"]


@tensorflow_only
def test_the_encoding_layer_gives_the_same_ids():
    layer = keras.saving.deserialize_keras_object(PINNED["encoding layer"])
    columns = {name: keras.ops.convert_to_tensor(column.tolist()) for name, column in pins.LOG.items()}
    assert numpy(layer({**columns, "price": pins.LOG["price"].to_numpy()})).tolist() == PINNED["ids"]


@tensorflow_only
def test_loaders_keep_their_order(tmp_path):
    assert pins.orders(tmp_path) == PINNED["orders"]


@pytest.mark.slow
@tensorflow_only
def test_an_unfinished_command_resumes_to_the_same_end(tmp_path, monkeypatch, capsys):
    shutil.copytree(STORED / "ctr", tmp_path / "ctr")
    monkeypatch.chdir(tmp_path)
    np.testing.assert_allclose(pins.ctr_predictions(), PINNED["ctr"], atol=1e-5)
    assert "resuming ctr at epoch 1, step 4" in capsys.readouterr().out

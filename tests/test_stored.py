"""Files that a release stored open whole, on every backend. They were written on TensorFlow, and never change."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.cli._run import read_settings
from tests.helpers import ROOT, numpy, tensorflow_only

pytestmark = pytest.mark.portable

STORED = ROOT / "tests/stored/version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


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

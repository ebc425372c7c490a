"""Each loader, under the model that it is meant for, resumes to the same bits."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from tests.callbacks.runs import Stop
from tests.helpers import thorough, weights_digest

OPTIONS = {"batch_size": 16, "shuffle": True, "seed": 3}
X, Y = ks.datasets.make_signals(70, length=12)


def records(folder):
    ks.data.write_fixed_length(folder / "records", X, Y, dtype="float32")
    data = ks.data.fixed_length_dataset(folder / "records", (12, 2), "float32", **OPTIONS)
    return ks.models.Conv1DLSTM((12, 2), 3, [(3, 2), ("max", 2, 2)], 3), data, []


def windows(folder):
    inputs, targets = ks.datasets.make_delayed_sequences(4, 200)
    return ks.models.DelayedLSTM(3, 2, 3, 2, 0.2), ks.data.window_dataset(inputs, targets, 9, **OPTIONS), []


def table(folder):
    ids, clicked, _, _ = ks.datasets.make_clicks(70, 4, 3, 1)
    pd.DataFrame(ids).add_prefix("f").assign(y=clicked).to_csv(folder / "log.csv", index=False)
    encoder = ks.data.encode_table(folder / "log.csv", folder / "ids.h5", "y", verbose=False)
    extra = [ks.callbacks.Sparsity(0.5), ks.callbacks.LearningRateDecay({"weights": 0.7, "gates": 0.6})]
    return ks.models.AutoFM(encoder.field_sizes_), ks.data.hdf5_dataset(folder / "ids.h5", **OPTIONS), extra


def gzipped_tfrecords(folder):
    ks.data.write_tfrecords(folder, ({"x": x, "y": y} for x, y in zip(X, Y, strict=True)), 30, "gzip")
    return ks.models.Conv1DLSTM((12, 2), 3, [], 3), ks.data.tfrecord_dataset(folder, "y", **OPTIONS), []


@pytest.mark.slow
@pytest.mark.parametrize("job", [table, thorough(windows), thorough(records), thorough(gzipped_tfrecords)])
def test_resumes_exactly(tmp_path, job):
    def train(name, run, *stop):
        keras.utils.set_random_seed(int(name == "resumed"))
        (tmp_path / name).mkdir()
        model, data, extra = job(tmp_path / name)
        model.compile()
        model.fit(data, epochs=3, verbose=0, callbacks=[*extra, *stop, ks.callbacks.Checkpoint(tmp_path / run)])
        assert np.isfinite(model.history.history["loss"]).all()
        return weights_digest([*model.variables, *model.optimizer.variables]), model.history.history

    unbroken = train("unbroken", "first run")
    assert train("stopped", "second run", Stop("stop", "train_batch_end", 7)) != unbroken
    assert train("resumed", "second run") == unbroken

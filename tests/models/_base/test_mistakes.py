"""A step that a newcomer forgets gets a message that names it."""

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq._core.fields import Field
from keras_seq.data import array_dataset
from keras_seq.models import AutoFM, Conv1DLSTM, DelayedLSTM
from tests.helpers import tensorflow_only

RAGGED = [np.ones((5, 2)), np.ones((6, 2))]
SIZES = {"site": 3, "hour": 4}


def classifier():
    return Conv1DLSTM((5, 2), 2, conv=[], units=2)


def regressor():
    return DelayedLSTM(2, 2, units=2)


def clicks():
    return AutoFM(SIZES)


@pytest.mark.parametrize("method", ["fit", "evaluate"])
@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (regressor, lambda: (RAGGED, RAGGED), "window_dataset"),
        (classifier, lambda: (RAGGED, [0, 1]), "Stack them"),
        (classifier, lambda: [array_dataset(np.ones((2, 5, 2)))], "no targets"),
        (classifier, lambda: [np.ones((2, 5, 2))], "no targets"),
        (classifier, lambda: (np.ones((2, 2, 5)), np.ones(2)), r"shape \(2, 2, 5\)\. They look channels-first"),
        (regressor, lambda: [array_dataset(np.ones((2, 5, 3)), np.ones((2, 5, 2)))], r"shape \(None, 5, 3\)"),
        (clicks, lambda: (pd.DataFrame({"site": ["a"], "hour": [1]}), np.ones(1)), "'site' are not.*FieldEncoder"),
        (clicks, lambda: (np.array([[1, 1.5]]), np.ones(1)), "'hour' are not"),
        (clicks, lambda: (pd.DataFrame({"hour": [1], "site": [1]}), np.ones(1)), "another order"),
    ],
)
def test_data_in_the_wrong_form(make, data, message, method):
    model = make()
    model.compile()
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(*data(), verbose=0)


def test_raw_numbers_as_ids():
    raw = np.array([[1, 23], [2, 12]])
    knots = AutoFM({"site": 3, "hour": Field(4, "number")})
    for model in clicks(), knots:
        for x in raw, pd.DataFrame(raw, columns=list(SIZES)), array_dataset(raw):
            with pytest.raises(ValueError, match="Most ids of the field 'hour' are outside 0 to 3"):
                model.predict(x, verbose=0)
    with pytest.raises(ValueError, match="Most ids"):
        knots.predict_on_batch(raw)
    np.testing.assert_equal(knots.predict_on_batch(raw[:1]), knots.predict_on_batch(np.array([[1, 0]])))


def test_a_table_from_another_encoder(tmp_path):
    def table(name, frame, encoder=None):
        frame.to_csv(tmp_path / "log.csv", index=False)
        encoder = ks.data.encode_table(tmp_path / "log.csv", tmp_path / name, "y", encoder, verbose=False)
        return ks.data.hdf5_dataset(tmp_path / name), encoder

    frame = pd.DataFrame({"site": [*"abc"] * 10, "hour": [*"yzx"] * 10, "y": [0, 1] * 15})
    train, encoder = table("train", frame)
    model = AutoFM(encoder.field_sizes_)
    model.compile()
    fewer = frame[frame["site"] != "a"]
    with pytest.raises(ValueError, match="'site' has 4 ids in the table and 5 in the model"):
        model.fit(train, validation_data=table("fewer", fewer)[0])
    backwards = table("reversed", frame.iloc[:, ::-1])[0]
    for data in backwards, backwards.map(lambda ids, y: (ids, 1 - y)):
        with pytest.raises(ValueError, match="another order"):
            model.predict(data)
    assert len(model.predict(backwards.map(lambda ids, y: (ids[:, ::-1], y)), verbose=0)) == 30
    assert model.predict(table("right", fewer.iloc[:, ::-1], encoder)[0], verbose=0).shape == (20, 1)


def test_a_recording_as_a_dataframe():
    model = regressor()
    frames = np.random.default_rng(0).normal(size=(37, 2))
    np.testing.assert_array_equal(model.predict(pd.DataFrame(frames)), model.predict(frames))


@tensorflow_only
def test_exporting_with_the_encoder_itself(tmp_path):
    with pytest.raises(TypeError, match="to_keras"):
        clicks().export(tmp_path / "export", preprocessing=ks.data.FieldEncoder())

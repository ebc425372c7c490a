"""Every estimator applies its schema at every door."""

import functools
import json
import pickle
import pickletools
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import is_classifier

import keras_seq as ks
from keras_seq.cli import main

RNG = np.random.default_rng(0)
LEVEL = RNG.normal(size=60).repeat(10)
LOG = pd.DataFrame({"sway": LEVEL + RNG.normal(0, 0.3, 600), "hum": RNG.normal(0, 3, 600), "setpoint": 1500.0}).round(3)
OFFSET = 1.7e9
MEMBERS = {
    "SignalClassifier": "quantiles",
    "SignalRegressor": "linear_quantiles",
    "SequenceClassifier": "linear",
    "SequenceRegressor": "linear",
    "ClickClassifier": "additive",
}
CHANGES = {
    "another order": lambda log: log.iloc[:, ::-1],
    "another letter case": lambda log: log.rename(columns=str.upper),
    "an extra column": lambda log: log.assign(spare=RNG.normal(size=len(log))),
    "a missing column": lambda log: log.drop(columns="hum"),
    "polars": lambda log: pl.from_pandas(log.iloc[:, ::-1]),
    "arrow": lambda log: pa.Table.from_pandas(log.iloc[:, ::-1]),
    "a large offset": lambda log: log.assign(sway=log["sway"] + OFFSET),
}


def inputs(name, log):
    return ks.data.windows_from_table(log, 10)[0] if name.startswith("Signal") else log


def truth(name, offset=0):
    y = np.where(LEVEL > 0, "up", "down") if name.endswith("Classifier") else LEVEL + offset
    return y[::10] if name.startswith("Signal") else y


@functools.cache
def fitted(name, offset=0):
    estimator = getattr(ks.estimators, name)(members=[MEMBERS[name]], random_state=0, verbose=0)
    return estimator.fit(inputs(name, LOG.assign(sway=LOG["sway"] + offset)), truth(name, offset))


def predict(estimator, name, log, offset, folder):
    method = estimator.predict_proba if is_classifier(estimator) else estimator.predict
    return np.asarray(method(inputs(name, log))) - (0 if is_classifier(estimator) else offset)


def score(estimator, name, log, offset, folder):
    return estimator.score(inputs(name, log), truth(name, offset))


def loaded(estimator, name, log, offset, folder):
    estimator.save(folder / "saved.keras")
    return predict(ks.estimators.load(folder / "saved.keras"), name, log, offset, folder)


def transform(estimator, name, log, offset, folder):
    return estimator.transform(inputs(name, log))


def push(estimator, name, log, offset, folder):
    """Takes a table, a row, a dict and a named tuple, and is pickled on the way."""
    stream = estimator.stream(probabilities=True) if is_classifier(estimator) else estimator.stream()
    frame = log if isinstance(log, pd.DataFrame) else log.to_pandas()
    pieces = [stream.push(log[:300]), stream.push(frame.iloc[300]), stream.push(frame.iloc[301].to_dict())]
    stream = pickle.loads(pickle.dumps(stream))
    pieces += [stream.push(next(frame[302:].itertuples())), stream.push(log[303:]), stream.flush()]
    return np.concatenate(pieces) - (0 if is_classifier(estimator) else offset)


def command(estimator, name, log, offset, folder):
    """`keras-seq predict`, on the run that `keras-seq fit` would leave."""
    estimator.save(folder / "model.keras")
    task = name.replace("Classifier", "_classifier").replace("Regressor", "_regressor").lower()
    flags = {"label": ["y"], "window": 10 if name.startswith("Signal") else None}
    settings = {"version": 1, "command": "fit", "flags": flags, "facts": {"task": task, "features": list(LOG)}}
    (folder / "settings.json").write_text(json.dumps(settings))
    path = folder / "new.csv"
    if isinstance(log, pl.DataFrame):
        log.write_parquet(path := folder / "new.parquet")
    else:
        (log if isinstance(log, pd.DataFrame) else log.to_pandas()).to_csv(path, index=False)
    if main(["predict", str(folder), str(path)]):
        raise ValueError("refused: no column 'hum'")
    return pd.read_csv(folder / "predictions.csv").iloc[:, -1].to_numpy() - (0 if is_classifier(estimator) else offset)


DOORS = [(name, door) for name in MEMBERS for door in (predict, score, loaded, command)]
DOORS += [(name, push if name.startswith("Sequence") else transform) for name in MEMBERS if name != "ClickClassifier"]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("name", "door"), DOORS, ids=lambda value: getattr(value, "__name__", value))
def test_a_door_gives_the_same_numbers_or_names_the_missing_column(name, door, change, tmp_path, capsys):
    offset = OFFSET if change == "a large offset" else 0
    arguments = fitted(name, offset), name, CHANGES[change](LOG), offset, tmp_path
    if change == "a missing column":
        with pytest.raises(ValueError, match="no column 'hum'"):
            door(*arguments)
        assert door is not command or "no column 'hum'" in capsys.readouterr().err
        return
    found = door(*arguments)
    expected = door(fitted(name), name, LOG, 0, tmp_path)
    np.testing.assert_allclose(found, expected, atol=0.02 if offset else 1e-6)


@pytest.mark.parametrize("name", ["SignalClassifier", "SequenceRegressor"])
def test_a_constant_column_has_no_effect_and_need_not_come(name):
    estimator = fitted(name)
    assert estimator.schema_.left_out == {"setpoint": "constant"}
    expected = predict(estimator, name, LOG, 0, None)
    for log in LOG.assign(setpoint=RNG.normal(size=600)), LOG.drop(columns="setpoint"):
        np.testing.assert_array_equal(predict(estimator, name, log, 0, None), expected)


@pytest.mark.parametrize("name", ["SignalRegressor", "SequenceClassifier"])
@pytest.mark.parametrize(
    ("values", "words"), [(LOG["hum"] * 9.81, "runs from"), (LOG["hum"] / 9.81, "varies by"), (np.nan, "has no values")]
)
def test_other_units_and_a_dead_sensor_get_one_warning(name, values, words):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted(name).predict(inputs(name, LOG.assign(hum=values)))
    assert [f"column 'hum' {words}" in str(each.message) for each in caught] == [True]


def test_a_stream_warns_once():
    stream = fitted("SequenceRegressor").stream()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for row in (100 * LOG).to_numpy():
            stream.push(row)
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["SignalRegressor", "SequenceRegressor"])
def test_with_a_large_offset_the_keras_model_takes_raw_values_and_an_export_is_refused(name, tmp_path):
    estimator = fitted(name, 1e6)
    x = np.asarray(inputs(name, LOG.assign(sway=LOG["sway"] + 1e6)))
    found = estimator.model_.predict_on_batch(x if x.ndim == 3 else x[None])
    np.testing.assert_allclose(found.ravel(), estimator.predict(x), atol=0.3, rtol=0)
    with pytest.raises(ValueError, match=r"'sway' varies by .* Subtract that level"):
        estimator.export(tmp_path / "model.onnx", "onnx")


def test_a_schema_prints_as_a_table():
    lines = repr(fitted("SignalClassifier").schema_).splitlines()
    assert [line.split()[0] for line in lines] == ["name", "sway", "hum", "setpoint", "classes:"]
    assert lines[3].split()[-1] == "constant"
    assert fitted("SequenceRegressor", OFFSET).schema_.columns[0].centre == pytest.approx(
        OFFSET + LOG["sway"].mean(), abs=1e-5
    )


@pytest.mark.parametrize("name", MEMBERS)
def test_a_pickle_names_nothing_private(name):
    things = [fitted(name), fitted(name).stream()] if name.startswith("Sequence") else [fitted(name), inputs(name, LOG)]
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(things)) if isinstance(word, str)]
    assert [word for word in words if word.startswith("keras_seq") and "._" in word] == []


DAYS = pd.to_datetime(["2024-01-01", "2024-01-02"])
LABELS = {
    "bytes": np.array([b"sit", b"w\xe9"]),
    "intervals": pd.cut([0, 1], 2),
    "dates": DAYS.date,
    "times": pd.Series(DAYS),
    "zoned times": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "durations": pd.Series(DAYS - DAYS[0]),
    "months": pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
    "flags": np.array([False, True]),
    "tuples": pd.Series([(1, "a"), (2, "b")]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_label_is_saved_and_scored(kind, tmp_path):
    x = np.tile([[0.0, 1, 2, 3], [3, 1, 2, 0]], (4, 1)) + RNG.normal(0, 0.01, (8, 4))
    y = LABELS[kind].take(np.arange(8) % 2)
    estimator = ks.estimators.SignalClassifier(["quantiles"], verbose=0).fit(x, y)
    estimator.save(tmp_path / "model.keras")
    again = ks.estimators.load(tmp_path / "model.keras")
    assert again.classes_.tolist() == estimator.classes_.tolist()
    assert again.score(x, y) == 1
    assert len(json.loads(again.schema_.to_json())["classes"]) == 2

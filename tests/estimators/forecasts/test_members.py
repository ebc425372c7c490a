import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.estimators import Forecaster
from keras_seq.estimators._base import training
from keras_seq.estimators.forecasts import _task
from tests.helpers import tensorflow_only

RNG = np.random.default_rng(0)
OPTIONS = {"time": "date", "by": "store", "known": ["offer"], "random_state": 0, "verbose": 0}


def stores(days):
    dates = pd.date_range("2024-01-01", periods=days)
    table = pd.MultiIndex.from_product([["a", "b", "c"], dates], names=["store", "date"]).to_frame(index=False)
    table["offer"] = RNG.choice(["None", "Half price"], len(table), p=[0.75, 0.25])
    table["region"] = table["store"].map({"a": "north", "b": "north", "c": "south"})
    table["visitors"] = RNG.normal(size=len(table))
    size = table["store"].map({"a": 1, "b": 30, "c": 900})
    table["sales"] = size * (10 + 10 * (table["offer"] != "None") + RNG.normal(0, 0.3, len(table)))
    return table.assign(returns=RNG.normal(size=len(table)) + 5 * (table["date"].dt.day_of_week == 0))


TABLE = stores(150)
IS_LATER = TABLE["date"] >= "2024-05-25"
TARGETS = ["sales", "returns"]


@pytest.fixture(scope="module")
def sales():
    return Forecaster(5, **OPTIONS).fit(TABLE[~IS_LATER], TARGETS)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(_task, "_STEPS", (10, 10))


@pytest.mark.slow
def test_a_known_text_is_learned_beside_a_second_target(sales):
    found = sales.predict(TABLE[~IS_LATER], TABLE[IS_LATER])
    np.testing.assert_allclose(found["sales"], TABLE["sales"][IS_LATER], rtol=0.2)
    assert found["returns"][found["date"].dt.day_of_week == 0].min() > 3
    assert (np.diff(found[["sales_q10", "sales", "sales_q90"]]) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("windows", [1, 3])
def test_nothing_after_a_cutoff_but_the_known_columns_changes_its_forecast(windows, sales, brief):
    """With three windows, the first cut-off lies within the training data."""
    before = sales.backtest(TABLE, windows)
    cutoff = before["cutoff"].min()
    changed = TABLE.copy()
    changed.loc[TABLE["date"] > cutoff, ["sales", "returns", "visitors", "region"]] = [-1e6, np.nan, 50.0, "south"]
    after = sales.backtest(changed, windows)
    forecasts = [name for name in before if not name.endswith("_actual")]
    pd.testing.assert_frame_equal(*(each.loc[each["cutoff"] == cutoff, forecasts] for each in (before, after)))
    np.testing.assert_array_equal(before["sales_actual"], TABLE["sales"][TABLE["date"] > cutoff])


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("format", ["tf_saved_model", "onnx", "litert"])
def test_an_export_gives_the_same_from_the_windows_that_it_describes(format, brief, tmp_path):
    frame = TABLE.loc[TABLE["store"] == "b", ["date", "sales", "visitors"]]
    model = Forecaster(5, members=["smoothing", "linear", "short"], verbose=0).fit(frame, "sales")
    assert (model.members_["weight"] > 0).sum() > 1
    path = tmp_path / "served"
    model.export(path, format)
    notes = json.loads(model._notes())
    assert notes["channels"] == ["sales", "visitors", *(f"weekday={day}" for day in range(7))]
    (visitors,) = notes["columns"]
    dates = pd.date_range(end=frame["date"].max() + pd.Timedelta(days=5), periods=notes["lookback"] + 5)
    rows = frame.set_index("date").reindex(dates)
    rows["visitors"] = (rows["visitors"] - visitors["centre"]) / visitors["deviation"]
    windows = np.column_stack([rows, np.eye(7)[dates.day_of_week]])[None].astype("float32")
    if format == "onnx":
        (served,) = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"windows": windows})
    elif format == "litert":
        run = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path)).get_signature_runner()
        (served,) = run(windows=windows).values()
    else:
        loaded = pytest.importorskip("tensorflow").saved_model.load(path)
        served = loaded.serve(windows)
    np.testing.assert_allclose(served[0, :, 0], model.predict(frame)[["sales_q10", "sales", "sales_q90"]], rtol=1e-3)


@pytest.mark.portable
def test_the_regression_continues_two_sines():
    steps = np.arange(620)
    values = np.sin(0.31 * steps) + 0.5 * np.sin(0.83 * steps)
    frame = pd.DataFrame({"y": values[:600]})
    found = Forecaster(20, members=["linear"], verbose=0).fit(frame, "y").predict(frame)
    np.testing.assert_allclose(found["y"], values[600:], atol=0.1)


def test_five_years_of_months_get_smoothing_alone_with_a_band_that_holds():
    months = np.arange(72)
    truth = (200 + 2 * months) * (1 + 0.3 * np.sin(2 * np.pi * months / 12)) * RNG.normal(1, 0.03, (40, 72))
    frame = pd.DataFrame({"name": np.repeat(np.arange(40), 60), "y": truth[:, :60].ravel()})
    model = Forecaster(12, by="name", verbose=0).fit(frame[:60], "y")
    assert list(model.members_["name"]) == ["smoothing"]
    found = model.predict(frame)
    assert np.mean(np.abs(found["y"] / truth[:, 60:].ravel() - 1)) < 0.06
    assert 0.6 < np.mean((found["y_q10"] < truth[:, 60:].ravel()) & (truth[:, 60:].ravel() < found["y_q90"])) < 0.95


class Direct(ks.estimators.Member):
    def build(self, task):
        head = keras.layers.Dense(task.num_outputs)
        return keras.Sequential([keras.Input(task.input_shape), keras.layers.Flatten(), head])


@pytest.mark.portable
@pytest.mark.filterwarnings("ignore:The model is no better")
def test_members_are_saved_and_read_back_from_a_checkpoint_dir(brief, tmp_path, monkeypatch):
    model = Forecaster(5, members=["short", Direct()], checkpoint_dir=tmp_path / "run", **OPTIONS)
    expected = model.fit(TABLE[~IS_LATER], "sales").predict(TABLE[~IS_LATER], TABLE)
    model.save(tmp_path / "sales.keras")
    monkeypatch.setattr(training, "train", None)
    for again in ks.estimators.load(tmp_path / "sales.keras"), model.fit(TABLE[~IS_LATER], "sales"):
        pd.testing.assert_frame_equal(again.predict(TABLE[~IS_LATER], TABLE), expected)

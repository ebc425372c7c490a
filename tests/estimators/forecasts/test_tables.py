"""What `Forecaster` makes of tables, with the member that needs no training."""

import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from keras_seq.estimators import Forecaster

RNG = np.random.default_rng(0)
QUICK = {"members": ["smoothing"], "verbose": 0}
WEEK = np.array([10.0, 12, 14, 13, 20, 30, 5])


def stores(days=70):
    dates = pd.date_range("2024-01-01", periods=days)
    table = pd.MultiIndex.from_product([["a", "b"], dates], names=["store", "date"]).to_frame(index=False)
    size = np.where(table["store"] == "a", 1, 1e4)
    return table.assign(sales=size * WEEK[table["date"].dt.day_of_week] * RNG.normal(1, 0.01, len(table)))


STORES = stores()


@pytest.fixture(scope="module")
def sales():
    return Forecaster(7, time="date", by="store", **QUICK).fit(STORES, "sales")


def test_the_forecast_is_a_long_table_at_each_series_own_scale(sales):
    found = sales.predict(STORES)
    assert list(found) == ["store", "date", "sales", "sales_q10", "sales_q90"]
    assert list(found["date"]) == 2 * list(pd.date_range("2024-03-11", periods=7))
    np.testing.assert_allclose(found["sales"], np.concatenate([WEEK, 1e4 * WEEK]), rtol=0.03)
    assert (found["sales_q10"] < found["sales"]).all()
    assert (found["sales"] < found["sales_q90"]).all()
    assert sales.seasons_ == [7]


@pytest.mark.parametrize(
    "saved",
    [
        lambda frame: frame.sample(frac=1, random_state=0).sort_values("store", kind="stable"),
        lambda frame: frame.assign(date=frame["date"].dt.strftime("%d.%m.%Y"), sales=frame["sales"].map(repr)),
        lambda frame: frame.assign(date=frame["date"].dt.strftime("%Y%m%d").astype(int)),
        lambda frame: frame.assign(date=frame["date"].dt.to_period("D"), store=frame["store"] + " "),
        lambda frame: frame.set_index(["store", "date"]),
        lambda frame: pd.concat([frame, frame[5:9], frame[:0].reindex([0])]),
        lambda frame: frame.assign(**{"Unnamed: 0": np.arange(len(frame)), "note": None}),
    ],
)
def test_other_spellings_of_the_table_give_the_same(saved, sales):
    frame = saved(STORES)
    found = Forecaster(7, time="date", by="store", **QUICK).fit(frame, "sales").predict(frame)
    pd.testing.assert_frame_equal(found, sales.predict(STORES), check_dtype=False)


def test_gaps_keep_the_phase_and_a_new_series_needs_one_value(sales):
    gappy = STORES.drop(index=[60, 61, 66]).assign(sales=lambda frame: frame["sales"].mask(frame.index == 69))
    np.testing.assert_allclose(sales.predict(gappy)["sales"][:7], WEEK, rtol=0.05)
    new = pd.DataFrame({"store": ["c"], "date": ["2030-05-01"], "sales": [3.0]})
    found = sales.predict(new)
    assert found["date"][0] == pd.Timestamp("2030-05-02")
    np.testing.assert_allclose(found["sales"], 3, rtol=1e-4)


@pytest.mark.parametrize(
    ("frequency", "zone", "season"),
    [
        ("MS", None, 12),
        ("ME", None, 12),
        ("QS", None, 4),
        ("YE", None, 1),
        ("B", None, 5),
        ("W-WED", None, 1),
        ("4W-MON", None, 13),
        ("h", "Europe/Paris", 24),
        ("D", "Europe/Paris", 7),
        ("15min", None, 4),
    ],
)
def test_calendars_go_on_as_pandas_does(frequency, zone, season):
    start = "2024-03-28" if frequency == "h" else "2024-01-20"
    times = pd.date_range(start, periods=78, freq=frequency, tz=zone)
    values = 100 + 10 * RNG.permutation(season)[np.arange(78) % season] + RNG.normal(0, 0.01, 78)
    history = pd.Series(values, times)[:70].drop(times[30])
    found = Forecaster(8, **QUICK).fit(history).predict(history)
    assert list(found["time"]) == list(times[70:])
    np.testing.assert_allclose(found["value"], values[70:], rtol=0.02)


def test_rows_in_order_need_no_time_and_an_odd_season_is_found():
    values = np.tile(RNG.normal(size=11), 12)
    model = Forecaster(11, quantiles=(), **QUICK).fit(pd.DataFrame({"y": values}), "y")
    found = model.predict(pd.DataFrame({"y": values}))
    assert model.seasons_ == [11]
    assert list(found["step"]) == list(range(132, 143))
    np.testing.assert_allclose(found["y"], values[:11], atol=0.02)


SHOP = STORES[:70].drop(columns="store")
YEARS = pd.DataFrame({"year": np.arange(1990, 2020), "sales": 100.0 + 3 * np.arange(30)})


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d %b %Y", "%Y%m%d"])
def test_dates_that_time_does_not_name_order_the_rows(spelling):
    saved = SHOP.assign(date=SHOP["date"].dt.strftime(spelling))[::-1].to_csv(index=False)
    frame = pd.read_csv(io.StringIO(saved))
    found = Forecaster(7, **QUICK).fit(frame, "sales").predict(frame)
    assert found["date"][0] == pd.Timestamp("2024-03-11")
    np.testing.assert_allclose(found["sales"], WEEK, rtol=0.03)


@pytest.mark.parametrize("time", ["date", None])
@pytest.mark.parametrize("frequency", ["MS", "B", "h", "20s"])
def test_a_spreadsheets_serial_dates_are_dates(frequency, time):
    dates = pd.date_range("2024-01-01", periods=73, freq=frequency)
    serial = np.round(45292 + (dates - dates[0]) / pd.Timedelta(days=1), 5)
    frame = SHOP.assign(date=serial[:70])
    found = Forecaster(3, time=time, **QUICK).fit(frame, "sales").predict(frame)
    assert list(found["date"]) == list(dates[70:])


def test_large_step_numbers_stay_numbers():
    frame = SHOP.drop(columns="date").assign(step=45292 + np.arange(70))
    found = Forecaster(2, time="step", **QUICK).fit(frame, "sales").predict(frame)
    assert list(found["step"]) == [45362, 45363]


@pytest.mark.parametrize(
    ("times", "row", "cell"),
    [
        (SHOP["date"].dt.strftime("%Y-%m-%d"), 69, "Total"),
        (SHOP["date"].dt.strftime("%d/%m/%Y"), 0, "tbd"),
        (pd.date_range("2024", periods=70, freq="min").strftime("%H:%M"), 69, "Total"),
    ],
)
def test_a_stray_cell_does_not_hide_the_column_of_times(times, row, cell):
    frame = SHOP.assign(date=times)
    frame.loc[row, "date"] = cell
    with pytest.raises(ValueError, match="Column 'date', row"):
        Forecaster(7, **QUICK).fit(frame, "sales")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (YEARS[::-1], "row 28: 2018 follows 2019"),
        (YEARS.sort_values("year", key=lambda year: year % 2, kind="stable"), "row 2: 1992 follows 1990"),
        (YEARS.drop(index=[7, 8]), "row 9: 1999 follows 1996"),
        (pd.concat([YEARS, YEARS[["sales"]].agg(["sum"])]), "row sum: nan follows 2019"),
    ],
)
def test_rows_that_do_not_follow_a_column_of_step_numbers_need_time(frame, message):
    in_order = Forecaster(3, **QUICK).fit(YEARS, "sales")
    with pytest.raises(ValueError, match=f"'year', {message}.*in `time`"):
        Forecaster(3, **QUICK).fit(frame, "sales")
    with pytest.raises(ValueError, match=f"'year', {message}.*in `time`"):
        in_order.predict(frame)


def test_measurements_and_a_saved_index_are_no_step_numbers():
    others = {"Unnamed: 0": RNG.permutation(30), "rain": RNG.random(30), "month": np.arange(30) % 12}
    model = Forecaster(3, **QUICK).fit(YEARS.assign(**others), "sales")
    assert model.channels_ == ["sales", "year", "rain", "month"]


@pytest.mark.parametrize("spelling", ["${:.2f}", "{:.1f} kg", "{:,.0f}", "{:.0f}%"])
def test_numbers_with_a_unit_do_not_become_categories(spelling):
    prices = pd.Series(1000.0 + np.arange(70) // 2).map(spelling.format)
    with pytest.raises(ValueError, match=f"'price' looks numeric, but '{re.escape(prices[0])}'"):
        Forecaster(7, known="price", **QUICK).fit(SHOP.assign(price=prices), "sales")
    model = Forecaster(7, **QUICK).fit(SHOP.assign(price=prices.astype("category")), "sales")
    assert model.schema_.columns[0].kind == "past category"


def test_a_few_sizes_are_categories():
    model = Forecaster(7, **QUICK).fit(SHOP.assign(pack=["500 g", "1 kg"] * 35), "sales")
    assert model.schema_.columns[0].categories == ("1 kg", "500 g")


def test_only_a_series_that_was_negative_is_forecast_to_be():
    falling = np.linspace(40, 0, 41)
    frame = pd.DataFrame({"name": np.repeat(["stock", "balance"], 41), "y": np.concatenate([falling, falling])})
    frame.loc[41, "y"] = -1
    found = Forecaster(10, by="name", **QUICK).fit(frame, "y").predict(frame).groupby("name")["y_q10"].min()
    assert found["stock"] == 0
    assert found["balance"] < -1


def test_a_high_level_keeps_its_digits():
    frame = pd.DataFrame({"y": 1e10 + np.tile([0.0, 1, 3, 2], 20)})
    found = Forecaster(4, **QUICK).fit(frame, "y").predict(frame)
    np.testing.assert_allclose(found["y"] - 1e10, [0, 1, 3, 2], atol=0.05)


def test_the_rows_that_the_future_lacks_are_named():
    frame = STORES.assign(price=RNG.random(len(STORES)))
    model = Forecaster(7, time="date", by="store", known="price", **QUICK).fit(frame, "sales")
    plan = stores(80).assign(price=1.0).drop(index=72)
    plan.loc[155, "price"] = np.nan
    with pytest.raises(ValueError, match=r"(?s)\['price'\].*lacks 2:.*a 2024-03-13.*b 2024-03-16$") as error:
        model.predict(frame, plan)
    assert len(error.value.rows) == 2
    with pytest.raises(ValueError, match="lacks 14"):
        model.predict(frame)


def test_it_is_stored_without_its_history(sales, tmp_path):
    sales.save(tmp_path / "sales.keras")
    for loaded in ks.estimators.load(tmp_path / "sales.keras"), pickle.loads(pickle.dumps(sales)):
        pd.testing.assert_frame_equal(loaded.predict(STORES), sales.predict(STORES))
    assert not sales.model_.weights


def test_the_plot_has_each_series_history_and_band(sales):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    found = sales.predict(STORES)
    first, second = ks.plots.forecast(found, STORES).axes
    assert [len(line.get_ydata()) for line in first.lines] == [28, 7]
    np.testing.assert_array_equal(second.lines[1].get_ydata(), found["sales"][7:])
    assert len(second.collections) == 1
    assert len(ks.plots.forecast(sales.backtest(STORES, 2)).axes[0].lines) == 4
    alone = STORES[:70].set_index("date")["sales"]
    (panel,) = ks.plots.forecast(Forecaster(7, **QUICK).fit(alone).predict(alone), alone).axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), alone[-28:])
    pyplot.close("all")


def test_a_backtest_within_the_training_data_fits_again_without_a_column_that_was_left_out():
    frame = STORES.assign(holiday=False)
    found = Forecaster(7, time="date", by="store", known="holiday", **QUICK).fit(frame, "sales").backtest(frame, 2)
    assert list(found["cutoff"].unique()) == list(pd.to_datetime(["2024-02-25", "2024-03-03"]))
    np.testing.assert_allclose(found["sales"], found["sales_actual"], rtol=0.05)


@pytest.mark.parametrize(
    ("options", "frame", "target", "message"),
    [
        ({"horizon": 40}, STORES, "sales", "too short for a horizon of 40: the longest series has 70 steps"),
        ({}, STORES, "sale", "Did you mean 'sales'"),
        ({}, STORES, STORES["sales"], "must be the name of a column"),
        ({"by": None}, STORES, "sales", "repeats the time of row 0. Name the columns that tell series apart"),
        ({"known": ["sales"]}, STORES, "sales", "must name different columns"),
        ({"quantiles": (0.9, 0.1)}, STORES, "sales", "rising levels"),
        ({}, STORES.assign(sales=STORES["sales"].mask(STORES.index == 3, np.inf)), "sales", "row 3: expected a finite"),
        ({}, STORES.assign(date=STORES["date"] + pd.to_timedelta(12 * (STORES.index == 9), "h")), "sales", "row 9"),
    ],
)
def test_mistakes(options, frame, target, message):
    with pytest.raises(ValueError, match=message):
        Forecaster(**{"horizon": 7, "time": "date", "by": "store", **QUICK, **options}).fit(frame, target)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (STORES[::7], "no two rows are one step apart"),
        (STORES.drop(columns="store"), r"lacks the columns \['store'\]"),
        (STORES.assign(date=np.arange(140)), "must be of the kind that training had"),
        (STORES.assign(sales=STORES["sales"].where(STORES["store"] == "a")), "no value of 'sales'.*store='b'"),
    ],
)
def test_mistakes_in_a_later_history(frame, message, sales):
    with pytest.raises(ValueError, match=message):
        sales.predict(frame)

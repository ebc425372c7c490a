"""Logs as loggers write them."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import recordings_from_table, windows_from_table


def values_of(times, values=None, **options):
    """Each recording's values, which by default count the table's rows."""
    frame = pd.DataFrame({"t": times, "v": np.arange(len(times)) + 0.5 if values is None else values})
    return [each["v"].to_numpy() for each in recordings_from_table(frame, time="t", **options)]


@given(seed=st.integers(0, 99), size=st.integers(2, 20), inside=st.sampled_from([0, 1]), varies=st.booleans())
def test_samples_in_bursts_keep_their_order_and_get_their_rate(seed, size, inside, varies):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(size, 2 * size, 200) if varies else np.full(200, size)
    arrivals = 20 * np.cumsum(sizes) + rng.integers(0, 8, 200)
    ms = np.concatenate([arrival + inside * np.arange(count) for arrival, count in zip(arrivals, sizes, strict=True)])
    frame = pd.DataFrame({"ms": ms, "v": rng.normal(size=len(ms))})
    (recording,) = recordings_from_table(frame, time="ms")
    np.testing.assert_array_equal(recording["v"], frame["v"])
    assert recording.attrs["step"] == pytest.approx(20, rel=0.02)
    assert (recording["ms"].diff()[1:] > 0).all()


def test_a_lost_packet_is_a_gap():
    steps = np.delete(np.arange(600), np.s_[300:304])
    (found,) = values_of(steps // 4 * 80 + steps % 4, steps + 0.5)
    np.testing.assert_array_equal(found, np.where(np.isin(np.arange(600), steps), np.arange(600) + 0.5, np.nan))


@pytest.mark.parametrize("rate", [1.3, 2, 50, 333.3])
def test_a_clock_that_only_has_seconds(rate):
    seconds = np.floor(np.arange(int(120 * rate)) / rate)
    frame = pd.DataFrame({"t": pd.to_datetime(seconds, unit="s"), "v": np.arange(len(seconds)) + 0.5})
    (recording,) = recordings_from_table(frame, time="t")
    np.testing.assert_array_equal(recording["v"], frame["v"])
    assert pd.Timedelta(recording.attrs["step"]).total_seconds() == pytest.approx(1 / rate, rel=0.02)


@pytest.mark.parametrize("twice", [[7], range(0, 60, 3), range(60)])
def test_a_row_that_was_written_twice_counts_once(twice):
    steps = np.sort([*range(60), *twice])
    np.testing.assert_equal(values_of(steps, steps + 0.5), [np.arange(60) + 0.5])


@pytest.mark.parametrize("second_start", [0, 7, 500])
def test_a_clock_that_steps_back_starts_a_recording(second_start):
    ms = np.concatenate([20 * np.arange(100), second_start + 20 * np.arange(80)])
    np.testing.assert_equal(values_of(ms), [np.arange(100) + 0.5, np.arange(100, 180) + 0.5])


def test_a_row_that_was_overtaken_and_a_table_with_the_newest_first_are_sorted():
    steps = np.r_[:20, 21, 20, 22:40]
    for order in steps, np.arange(40)[::-1]:
        np.testing.assert_equal(values_of(order, order + 0.5), [np.arange(40) + 0.5])


@pytest.mark.parametrize("step", ["1h", "15min", "1min"])
def test_daylight_saving_loses_and_mixes_no_rows(step):
    times = pd.date_range("2023-10-28 12:00", "2023-10-29 20:00", freq=step, tz="Europe/Paris")
    expected = np.arange(len(times)) + 0.5
    np.testing.assert_equal(values_of(times), [expected])
    np.testing.assert_equal(values_of(times.astype(str)), [expected])
    np.testing.assert_equal(np.concatenate(values_of(times.tz_localize(None))), expected)


@pytest.mark.parametrize(("first", "second"), [(10, 100), (10, 20), (20, 5)])
def test_a_change_of_rate_is_resampled(first, second):
    ms = np.concatenate([first * np.arange(2000), first * 2000 + second * np.arange(500)])
    frame = pd.DataFrame({"ms": ms, "sway": np.sin(ms / 2000), "gear": np.where(ms < 9000, 3, 7)})
    (recording,) = recordings_from_table(frame, time="ms")
    np.testing.assert_array_equal(recording["ms"], first * np.arange(len(recording)))
    np.testing.assert_allclose(recording["sway"], np.sin(recording["ms"] / 2000), atol=5e-3)
    assert set(recording["gear"]) == {3, 7}


def test_machines_at_different_rates_and_a_given_step():
    t = np.r_[:60, :60:2]
    frame = pd.DataFrame({"who": [0] * 60 + [1] * 30, "t": t, "v": t + 0.5})
    fast, slow = recordings_from_table(frame, by="who", time="t")
    np.testing.assert_allclose(slow["v"], fast["v"][:59])
    fast, slow = recordings_from_table(frame, by="who", time="t", step=2)
    np.testing.assert_allclose(slow["v"][1:], fast["v"][1:30])


def test_a_coarser_step_averages_away_what_it_cannot_hold():
    (found,) = values_of(np.arange(400), np.tile([-1.5, 1.5], 200), step=10)
    assert np.abs(found[1:-1]).max() < 1e-9


def test_irregular_stamps_are_one_recording():
    times = np.cumsum(np.random.default_rng(0).exponential(size=300))
    frame = pd.DataFrame({"t": times, "v": times / 100})
    (recording,) = recordings_from_table(frame, time="t")
    np.testing.assert_allclose(recording["v"], recording["t"] / 100, atol=0.005)


def test_sessions_with_long_pauses_are_no_bursts():
    hours = pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    assert [len(each) for each in values_of(hours[hours.hour < 4])] == [4] * 30
    assert [len(each) for each in values_of((np.arange(20)[:, None] * 9000 + np.arange(200)).ravel())] == [200] * 20


def test_machines_that_report_in_turn_with_either_spelling_of_an_accent():
    names = ["Chaudière", "Pompe", unicodedata.normalize("NFD", " Chaudière"), "Pompe"]
    frame = pd.DataFrame({"machine": names * 25, "v": np.arange(100.0)})
    found = [each["v"].tolist() for each in recordings_from_table(frame, by="machine")]
    assert found == [list(range(0, 100, 2)), list(range(1, 100, 2))]


STAMPS = pd.date_range("2020-02-28", periods=120, freq="30min")
SPELLINGS = {
    "compact": {"t": STAMPS.strftime("%Y%m%d%H%M").astype("int64")},
    "day first": {"t": STAMPS.strftime("%d.%m.%Y %H:%M")},
    "date and clock": {"date": STAMPS.strftime("%d/%m/%Y"), "clock": STAMPS.strftime("%H.%M.%S")},
    "clock and date": {"clock": STAMPS.strftime("%I:%M %p"), "date": STAMPS.strftime("%m/%d/%Y")},
    "objects": {"date": STAMPS.date, "clock": STAMPS.time},
    "date, hour and minute": {"date": STAMPS.strftime("%Y%m%d").astype(int), "h": STAMPS.hour, "m": STAMPS.minute},
    "named parts": {part.title(): getattr(STAMPS, part) for part in ("day", "month", "year", "hour", "minute")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_the_time_gives_the_same_recording(spelling):
    names = list(SPELLINGS[spelling])
    (recording,) = recordings_from_table(pd.DataFrame(SPELLINGS[spelling]), time=names)
    assert recording[names[0]].tolist() == STAMPS.tolist()


def test_time_format_settles_the_order_of_day_and_month():
    days = pd.date_range("2020-03-01", periods=10)
    (recording,) = recordings_from_table(
        pd.DataFrame({"t": days.strftime("%d/%m/%Y")}), time="t", time_format="%d/%m/%Y"
    )
    assert recording["t"].tolist() == days.tolist()


def test_a_lost_sample_keeps_ids_exact_and_flags_numeric():
    frame = pd.DataFrame({"t": range(30), "id": 2**53 + 1 + np.arange(30), "on": np.arange(30) % 3 == 0}).drop(index=9)
    (recording,) = recordings_from_table(frame, time="t")
    assert recording["id"].dropna().tolist() == frame["id"].tolist()
    assert pd.api.types.is_numeric_dtype(recording["on"])


def test_a_code_for_missing_values_is_refused_until_it_is_named():
    values = np.where(np.arange(200) % 10, np.sin(np.arange(200)), -999)
    frame = pd.DataFrame({"v": values})
    with pytest.raises(ValueError, match=r"'v' often holds -999.*na_values=\[-999\]"):
        windows_from_table(frame, 200)
    np.testing.assert_array_equal(np.isnan(windows_from_table(frame, 200, na_values=[-999])[0].ravel()), values == -999)
    assert recordings_from_table(frame, na_values=[])[0]["v"].min() == -999


def test_clocks_and_counters_are_no_channels_unless_they_are_named():
    rng = np.random.default_rng(0)
    steps = np.arange(600)
    clocks = {
        "Unnamed: 0": np.tile(np.arange(300), 2) * 3,
        "packet": steps % 256,
        "elapsed": (steps + rng.uniform(0, 0.5, 600)) / 50,
        "text": pd.to_datetime(steps, unit="s").astype(str),
    }
    frame = pd.DataFrame({"t": steps, **clocks, "warming": steps / 100 + rng.normal(0, 0.1, 600)})
    x, _, _ = windows_from_table(frame, 50, time="t")
    assert x.channels == ("warming",)
    assert list(x.origin.left_out) == list(clocks)
    assert windows_from_table(frame, 50, time="t", columns=["packet"])[0].channels == ("packet",)


def test_a_quantity_has_its_mean_and_class_codes_their_commonest():
    frame = pd.DataFrame({"v": np.sin(np.arange(120)), "left": np.arange(120)[::-1], "code": np.arange(120) // 5 * 7})
    np.testing.assert_array_equal(windows_from_table(frame, 60, label="left", columns="v")[1], [89.5, 29.5])
    assert set(windows_from_table(frame, 7, label="code", columns="v")[1]) <= set(frame["code"])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables(convert):
    frame = pd.DataFrame({"t": STAMPS, "v": np.sin(np.arange(120)), "gait": ["sit", "run"] * 60})
    np.testing.assert_equal(*(windows_from_table(each, 9, label="gait", time="t") for each in (frame, convert(frame))))
    pd.testing.assert_frame_equal(*(recordings_from_table(each, time="t")[0] for each in (frame, convert(frame))))


def test_a_date_and_an_hour_apart_in_a_real_file(real_data):
    frame = pd.read_csv(real_data / "seoul_bikes/SeoulBikeData.csv")
    (recording,) = recordings_from_table(frame, time=["Date", "Hour"])
    assert recording["Date"].tolist() == pd.date_range("2017-12-01", periods=8760, freq="h").tolist()
    np.testing.assert_array_equal(recording["RentedBikeCount"], frame["RentedBikeCount"])

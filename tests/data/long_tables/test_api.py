import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data import recordings_from_table, windows_from_table

START = pd.Timestamp("2020-05-01")
CLOCKS = {
    "seconds": lambda steps: steps / 64,
    "nanoseconds": lambda steps: (steps * 15_625_000).astype("int64") + START.value,
    "dates": lambda steps: START + pd.to_timedelta((steps * 15.625).round(), "ms"),
    "text": lambda steps: CLOCKS["dates"](steps).astype(str),
    "durations": lambda steps: pd.to_timedelta(steps, "s"),
}


def table(**changes):
    columns = {"who": list("aaaabbbb"), "t": [0, 1, 2, 3] * 2, "v": np.arange(8.0), "does": list("xxxyyyyx")}
    return pd.DataFrame(columns | changes, index=range(10, 18))


@given(seed=st.integers(0, 99), clock=st.sampled_from(list(CLOCKS)), dropped=st.sets(st.integers(5, 55), max_size=3))
def test_each_value_lands_on_its_step_whatever_the_order_and_jitter(seed, clock, dropped):
    rng = np.random.default_rng(seed)
    steps = np.delete(np.r_[:60, 70:100], list(dropped))
    frame = pd.DataFrame({"t": CLOCKS[clock](steps + rng.uniform(-0.1, 0.1, len(steps))), "v": steps})
    frame = frame.sample(frac=1, random_state=seed)
    expected = [np.where(np.isin(np.arange(60), steps), np.arange(60), np.nan), np.arange(70, 100)]
    recordings = recordings_from_table(frame, time="t")
    np.testing.assert_equal([each["v"].to_numpy() for each in recordings], expected)
    assert all(each["t"].is_monotonic_increasing and each["t"].is_unique for each in recordings)
    x, y, groups = windows_from_table(frame, 30, time="t")
    np.testing.assert_array_equal(x.ravel(), np.concatenate(expected))
    assert (y, groups.tolist()) == (None, [0, 0, 1])


def test_a_late_sample_is_not_a_dropped_one():
    times = np.arange(30.0)
    times[15] += 0.7
    (recording,) = recordings_from_table(pd.DataFrame({"t": times, "v": 1}), time="t")
    assert len(recording) == 30


def test_windows_have_their_commonest_label_and_stay_in_their_group():
    options = {"label": "does", "by": "who", "time": "t", "stride": 1}
    x, y, groups = windows_from_table(table(), 3, **options)
    assert (x[:, 0, 0].tolist(), "".join(y), "".join(groups)) == ([0, 1, 4, 5], "xxyy", "aabb")
    x, y, groups = windows_from_table(table().set_index(["who", "t"]), 3, **options, min_purity=0.9)
    assert (x[:, 0, 0].tolist(), "".join(y), "".join(groups)) == ([0, 4], "xy", "ab")
    assert windows_from_table(table(does=[None] * 4 + ["y"] * 4), 3, **options)[2].tolist() == ["b", "b"]
    assert windows_from_table(table(), 3, by=["who", "does"], columns="v")[2].tolist() == [("a", "x"), ("b", "y")]


def test_recordings_keep_text_and_fill_in_their_group():
    first, second = recordings_from_table(table(t=[0, 1, 2, 4] * 2), by="who", time="t")
    assert (first["who"].tolist(), first["t"].tolist(), second["does"][4]) == (["a"] * 5, [0, 1, 2, 3, 4], "x")
    assert len(recordings_from_table(table(t=[0, 1, 2, 4] * 2), by="who", time="t", max_gap=1)) == 4
    assert [len(each) for each in recordings_from_table(table(), by="does")] == [3, 4, 1]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"who": ["a", "b"] * 4, "t": [0, 0, 1, 1, 2, 2, 3, 3]},
            {"by": None, "columns": ["v"]},
            "row 11: the time stamp 0 repeats that of row 10, and the column 'who' tells such rows apart",
        ),
        ({"t": [1, 0, 1, 0, 2, 1, 3, 0]}, {}, "repeats that of row .*not in the order of time"),
        ({"who": ["Boiler", "BOILER"] * 4}, {}, "'Boiler' and 'BOILER', which differ only in case"),
        ({"who": ["boiler", "boiler."] * 4}, {}, "'boiler' and 'boiler.', which differ only"),
        ({"who": ["b1", "b\uff11"] * 4}, {}, "in how they are typed"),
        ({}, {"time": ["t", "v"], "columns": ["v"]}, "Several columns of `time` must be a date"),
        ({"v": [1, 2, "ERR", 4, 5, 6, 7, 8]}, {}, "Column 'v', row 12: expected a number.*'ERR'"),
        ({"v": [1, np.inf] * 4}, {}, "Column 'v', row 11: expected a finite number"),
        ({"t": [0, 1, None, 3] * 2}, {}, "Column 't', row 12"),
        ({"t": ["01/02/2020"] * 8}, {}, "row 10: .*time_format='%d/%m/%Y'"),
        ({"who": ["a", None] * 4}, {}, "Column 'who', row 11"),
        ({}, {"by": "Who"}, "Did you mean 'who'"),
        ({"t": START + pd.to_timedelta(np.arange(8), "s")}, {"max_gap": 2}, 'such as "2s"'),
        ({"t": [0, 1, 2, 1e15] * 2}, {"max_gap": np.inf}, "Lower `max_gap`"),
    ],
)
def test_a_fault_is_named(changes, options, message):
    frame = table(**changes).drop(columns="does")
    options = {"by": "who", "time": "t", **options}
    with pytest.raises(ValueError, match=message):
        windows_from_table(frame, 2, **options)
    with pytest.raises(ValueError, match=message):
        recordings_from_table(frame, **options)


def test_too_few_windows_and_too_many_are_refused():
    with pytest.raises(ValueError, match="longest of 2 unbroken stretches has 4"):
        windows_from_table(table(), 5, label="does", by="who")
    with pytest.raises(ValueError, match="Raise `stride`"):
        windows_from_table(pd.DataFrame({"v": np.zeros(100_000)}), 50_000, stride=1)


def test_a_real_logger(real_data):
    frame = pd.read_csv(real_data / "daphnet/S06R02E0.csv")
    x, _, _ = windows_from_table(frame, 128, label="is_anomaly", time="timestamp")
    np.testing.assert_array_equal(x.reshape(-1, 9), frame.iloc[:, 1:10])

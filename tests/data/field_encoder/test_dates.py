import numpy as np
import pandas as pd
import pytest

from keras_seq.data import FieldEncoder
from tests.helpers import tensorflow_only

TIMES = pd.Series(pd.date_range("2023-03-01 22:00", periods=400, freq="25h"))
PARTS = 2 + np.stack([TIMES.dt.hour, TIMES.dt.day_of_week, TIMES.dt.day - 1, TIMES.dt.month - 1], axis=1)
UNIX = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype("int64")
FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%f+02:00",
    "%d/%m/%Y %H.%M.%S",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%y %H:%M",
    "%d-%b-%Y %H:%M",
    "%A, %B %d, %Y %I%p",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d%H%M",
]
SPELLINGS = {spelling: TIMES.dt.strftime(spelling) for spelling in FORMATS} | {
    "seconds": UNIX,
    "seconds as text": UNIX.astype(str),
    "milliseconds": 1000 * UNIX,
    "digits": TIMES.dt.strftime("%Y%m%d%H%M%S").astype("int64"),
}


def frame(cells, name="c"):
    return pd.DataFrame({name: cells})


@pytest.mark.parametrize("name", [*SPELLINGS, "hours"])
def test_every_spelling_is_guessed_and_gives_the_parts(name):
    cells = SPELLINGS.get(name, TIMES.dt.strftime("%Y%m%d%H"))
    encoder = FieldEncoder().fit(frame(cells))
    for asked in cells, TIMES, TIMES.astype(str):
        np.testing.assert_array_equal(encoder.transform(frame(asked)), PARTS)
    np.testing.assert_array_equal(encoder.transform(frame(cells[:1])), PARTS[:1])


@tensorflow_only
@pytest.mark.parametrize("time_format", [None, "%d/%m/%Y", "%m/%d/%Y"])
def test_the_layer_reads_what_transform_reads_and_refuses_the_rest(time_format):
    import tensorflow as tf

    encoder = FieldEncoder(kinds={"c": ("date", time_format) if time_format else "date"}).fit(frame(TIMES))
    layer = encoder.to_keras()
    serve = tf.function(layer, input_signature=[layer.input_signature])
    for cells in [*SPELLINGS.values(), ["", "N/A", "2024-03"], ["03/04/2024"], ["2024-02-30"], ["soon"]]:
        text = pd.Series(cells).astype(str).tolist()
        try:
            expected = encoder.transform(frame(text))
        except ValueError:
            with pytest.raises(tf.errors.InvalidArgumentError, match="must hold dates"):
                serve({"c": tf.constant(text)})
        else:
            np.testing.assert_array_equal(serve({"c": tf.constant(text)}), expected)


@tensorflow_only
def test_a_given_format_is_served_or_refused_at_export():
    digits = TIMES.dt.strftime("%y%m%d%H").astype("int64")
    encoder = FieldEncoder(kinds={"c": ("date", "%y%m%d%H")}).fit(frame(digits))
    np.testing.assert_array_equal(encoder.transform(frame(digits)), PARTS)
    np.testing.assert_array_equal(encoder.to_keras()({"c": digits.to_numpy()}), PARTS)
    encoder = FieldEncoder(kinds={"c": ("date", "%Hh %j/%Y")}).fit(frame(TIMES.dt.strftime("%Hh %j/%Y")))
    with pytest.raises(ValueError, match="TensorFlow cannot read"):
        encoder.to_keras()


def test_an_open_order_is_refused_until_later_rows_or_the_user_settle_it():
    cells = SPELLINGS["%m/%d/%Y %I:%M %p"]
    with pytest.raises(ValueError, match=r"order of day and month. Pass kinds=\{'c': \('date', '%d/%m/%Y"):
        FieldEncoder().fit(frame(cells[:9]))
    settled = FieldEncoder(kinds={"c": ("date", "%m/%d/%Y %I:%M %p")}).fit_transform(frame(cells[:9]))
    np.testing.assert_array_equal(settled, PARTS[:9, :2])
    encoder = FieldEncoder().partial_fit(frame(cells[:9])).partial_fit(frame(cells[9:]))
    np.testing.assert_array_equal(encoder.transform(frame(cells)), PARTS)


def test_a_cell_that_is_no_date_is_named():
    with pytest.raises(ValueError, match=r"must hold dates, but holds 'soon'.*index 399"):
        FieldEncoder().fit(frame([*SPELLINGS["%d.%m.%y %H:%M"][:-1], "soon"]))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("order_id", UNIX),
        ("shop", np.tile(1_500_000_007 + 1009 * np.arange(40), 10)),
        ("version", ["1.2.10", "3.11.12"] * 5),
        ("paid", np.linspace(5e3, 2e9, 50).round()),
    ],
)
def test_what_only_resembles_dates(name, cells):
    assert name in FieldEncoder().fit(frame(cells, name)).fields_


def test_a_few_months_give_no_day_of_the_month():
    frame = pd.DataFrame({"when": pd.date_range("2024-01-01", "2024-06-01", freq="7h")})
    assert list(FieldEncoder().fit(frame).fields_) == ["when.hour", "when.weekday"]

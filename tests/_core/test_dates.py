import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_seq._core.dates import AmbiguousDates, DateError, parse_dates, parse_local_dates

FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H.%M.%S",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%Y %H:%M:%S,%f",
    "%d-%b-%Y %H:%M",
    "%B %d, %Y %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S",
    "%Y%m%d%H%M",
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H:%M",
]
MINUTES = st.integers(0, 60 * 24 * 365 * 30).map(
    lambda n: datetime.datetime(2000, 1, 1) + datetime.timedelta(minutes=n)
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(MINUTES, max_size=5), st.sampled_from(FORMATS))
def test_any_spelling_gives_the_dates_back(others, spelling):
    dates = [*others, datetime.datetime(2024, 3, 13, 18, 30)]
    text = pd.Series([date.strftime(spelling) for date in dates])
    parsed, found = parse_dates(text)
    assert parsed.tolist() == dates
    assert parse_dates(text[:1], found)[0].tolist() == dates[:1]


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        (["13.03.24", "1.4.24"], "2024-04-01"),
        (["3/13/2024 1:05", "4/1/2024"], "2024-04-01"),
        (["2024-03-13 10:00:00", "2024-03-13 10:00:00.000000001"], "2024-03-13 10:00:00.000000001"),
        ([20200229, 20200301], "2020-03-01"),
        (["01/01/2024", "02/02/2024"], "2024-02-02"),
    ],
)
def test_cells_may_differ_in_their_precision(cells, last):
    assert parse_dates(pd.Series(cells))[0].iloc[-1] == pd.Timestamp(last)


def test_missing_cells_and_the_index_stay():
    dates, _ = parse_dates(pd.Series([None, " 13/03/2024", "", "N/A"], [7, 7, 8, 9], name="day"))
    assert dates.isna().tolist() == [True, False, True, True]
    assert (dates.index.tolist(), dates.name) == ([7, 7, 8, 9], "day")
    assert parse_dates(pd.Series([None, ""]))[0].isna().all()


def test_offsets_may_change_for_daylight_saving():
    text = pd.Series(["2024-03-31T01:30:00+01:00", "2024-03-31T03:00:00+02:00", None])
    dates, found = parse_dates(text)
    assert dates[:2].tolist() == [pd.Timestamp("2024-03-31 00:30Z"), pd.Timestamp("2024-03-31 01:00Z")]
    assert parse_dates(text[1:], found)[0][1].hour == 3
    assert parse_local_dates(text)[0][:2].dt.hour.tolist() == [1, 3]
    assert parse_dates(pd.Series(["1/3/24 10:00 -0330"]), "%d/%m/%y %H:%M %z")[0][0] == pd.Timestamp(
        "2024-03-01 13:30Z"
    )


@pytest.mark.parametrize("cells", [["01/01/2024", "03/04/2024"], ["24-03-12", "24-03-13"]])
def test_an_open_order_is_refused(cells):
    with pytest.raises(AmbiguousDates, match=r"The date '.*' may be .* or .* time_format='%d"):
        parse_dates(pd.Series(cells))


def test_a_format_settles_the_order_and_still_takes_iso():
    dates, _ = parse_dates(pd.Series(["03/04/2024", "2024-04-05"]), "%d/%m/%Y")
    assert dates.tolist() == [pd.Timestamp("2024-04-03"), pd.Timestamp("2024-04-05")]
    with pytest.raises(DateError, match="'03/13/2024' is not a date in the format"):
        parse_dates(pd.Series(["03/13/2024"]), "%d/%m/%Y")


@pytest.mark.parametrize("bad", ["soon", "03/14/2024", "31/02/2024", "1709300000", "2024-03-13 10:00Z"])
def test_the_cell_that_is_no_date_is_found(bad):
    with pytest.raises(DateError) as caught:
        parse_dates(pd.Series(["13/03/2024", "14/03/2024", bad]))
    assert caught.value.position == (0 if bad.endswith("Z") else 2)

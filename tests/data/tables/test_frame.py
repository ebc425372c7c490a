import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data.tables._files import open_tables
from keras_seq.data.tables._frame import read_frame

N = np.arange(60)
LOG = pd.DataFrame({"t": N * 3, "gait": np.resize(["walk", "none"], 60), "x": (N * 0.37 - 4.125).round(3)})
CLEAN = LOG.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
ALIGNED = "".join(f"{t:6} {gait:>8}{x:12}  \r\n" for t, gait, x in LOG.itertuples(index=False))
NAMES = {"names": list(LOG)}


@pytest.fixture
def opened(tmp_path):
    """A function that writes a file with some content, and opens it as a table."""

    def run(content, **options):
        (tmp_path / "log.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return open_tables(tmp_path / "log.txt", **options)[0]

    return run


LAYOUTS = {
    "clean": (CLEAN, {}),
    "units": (f"{HEADER}\ns,,m/s^2\n{BODY}", {}),
    "two rows of units": (f"{HEADER}\n[s],-,1/s\nSmp,Smp,Avg\n{BODY}", {}),
    "title": (f"Export of 1 May\n\n{CLEAN}", {}),
    "title from a spreadsheet": (f"Export,,\n,,\n{CLEAN}", {}),
    "title that is skipped": (f'Rate,"50\n{CLEAN}', {"skip_rows": 1}),
    "aligned": (f" \r\n\r\n{ALIGNED}", NAMES),
    "aligned, with sep": (f"t   gait  x\n{ALIGNED}", {"sep": " "}),
    "aligned by numpy": (f"# t gait x\n{ALIGNED}", {}),
    "aligned and packed": (gzip.compress(ALIGNED.encode()), NAMES),
    "end mark": (BODY.replace("\n", ";\n"), NAMES),
    "end mark on the header too": (CLEAN.replace("\n", ";\n"), {}),
    "separator after each row": (HEADER + "\n" + BODY.replace("\n", ",\n"), {}),
    "separator after the header": (f"{HEADER},\n{BODY}", {}),
    "debris": (CLEAN.replace(",", ";").replace(".", ",").replace("\n", ";;,,\n") + ";;;;,\n", {"decimal": ","}),
    "old Macintosh": (CLEAN.replace("\n", "\r"), {}),
    "parquet": (LOG.to_parquet(), {}),
}


@pytest.mark.parametrize(("content", "options"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_frame(opened, content, options):
    pd.testing.assert_frame_equal(read_frame(opened(content, **options)), LOG.set_axis(N + 1))


@pytest.mark.parametrize("quoting", [csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL])
def test_row_names_as_r_writes_them(opened, quoting):
    table = opened(LOG.set_axis((N + 1).astype(str)).to_csv(index_label=False, quoting=quoting))
    assert list(read_frame(table)) == ["Unnamed: 0", *LOG]
    assert read_frame(table, ["X"])["X"].tolist() == LOG["x"].tolist()


def test_a_header_that_lacks_some_other_name_is_refused(opened):
    with pytest.raises(ValueError, match="line 2: the header has 2 names, but this row has 3 cells"):
        opened(f"t,gait\n{BODY}")


def test_a_first_row_of_data_is_not_taken_for_units(opened):
    assert read_frame(opened("gait,x\nwalk,ERR\nwalk,1\nrun,2\n"))["x"].tolist() == ["ERR", "1", "2"]
    assert len(read_frame(opened("gait,x\nsit,NA\nwalk,1\nrun,2\n"))) == 3


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("c\nShop 5\nShop 7\n", {}, ["Shop 5", "Shop 7"]),
        ("c\na|b\nc\nd|e\n", {}, ["a|b", "c", "d|e"]),
        ("c\n1,5\n2,5\n", {"decimal": ","}, [1.5, 2.5]),
        ("c,\n1,\n2,\n", {}, [1, 2]),
        ('c\n"a,b"\nd\n', {}, ["a,b", "d"]),
    ],
)
def test_a_single_column_is_not_split(opened, text, options, expected):
    assert read_frame(opened(text, **options)).to_dict("list") == {"c": expected}


def test_types(opened):
    text = "ns,id,code,clock,x,none\n1709300000123456789,9007199254740993,007,18.00.00,+1e3,\n2,N/A,12,,none,\n"
    frame = read_frame(opened(text))
    assert frame.dtypes[["ns", "id", "x", "none"]].astype(str).tolist() == ["int64", "Int64", "float64", "float64"]
    assert [frame[name][1] for name in frame][:5] == [1709300000123456789, 9007199254740993, "007", "18.00.00", 1000]
    assert frame.loc[2].isna().tolist() == [False, True, False, True, True, True]


def test_rows_keep_their_numbers_and_their_lines(opened):
    table = opened('Title\na,b\ns,V\n1,2\n\n,\n  \n"3\n",4\n5,6\n')
    assert read_frame(table, ["b"]).index.tolist() == [1, 3, 4]
    assert [table.place(row).split()[-1] for row in range(4)] == ["4", "6", "8", "10"]


def test_listed_values_are_missing_in_any_spelling(opened):
    frame = read_frame(opened("a;b\n-200,0;bad\n-200;ok\n1,5;ok\n", decimal=",", na_values=[-200, "bad"]))
    assert frame.isna().to_numpy().tolist() == [[True, True], [True, False], [False, False]]
    stored = pd.DataFrame({"a": np.float32([-99.9, 1]), "b": [-200, 2**60 + 1]}).to_parquet()
    frame = read_frame(opened(stored, na_values=[-99.9, "-200"]))
    assert frame.loc[1].isna().all()
    assert frame["b"][2] == 2**60 + 1


def test_one_error_names_every_argument(opened):
    body = LOG.assign(x=LOG["x"].mask(N % 5 == 1, -999)).to_csv(index=False, header=False, sep=";", decimal=",")
    with pytest.raises(ValueError, match=r"skip_rows=2.*`names`.*decimal=','.*na_values=\[-999\]"):
        read_frame(opened(f"Device;7\nRate;50\n{body}"), ["x"])
    table = opened(f"Device;7\nRate;50\n{body}", skip_rows=2, decimal=",", na_values=[-999], **NAMES)
    np.testing.assert_array_equal(read_frame(table)["x"], LOG["x"].mask(N % 5 == 1))


def test_a_row_of_data_is_not_taken_for_the_header(opened):
    with pytest.raises(ValueError, match="no header: pass `names`, one for each of its 3 columns"):
        read_frame(opened(ALIGNED))


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=6),
    st.sampled_from([",", ";", "\t", "|", " ", "    "]),
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, sep):
    rows = [(0.5, 1), *rows]
    path = tmp_path_factory.mktemp("log") / "log.txt"
    path.write_text(f"x{sep}n\n" + "".join(f"{x!r}{sep}{n}\n" for x, n in rows))
    assert list(read_frame(open_tables(path)[0]).itertuples(index=False, name=None)) == rows


def test_real_logs(real_data):
    path = real_data / "air_quality/AirQualityUCI.csv"
    with pytest.raises(ValueError, match=r"line 2: .*decimal=','.*na_values=\[-200\]"):
        read_frame(open_tables(path)[0])
    expected = pd.read_csv(path, sep=";", decimal=",", na_values=[-200]).iloc[:9357, :15]
    frame = read_frame(open_tables(path, decimal=",", na_values=[-200])[0])
    assert list(frame) == list(expected)
    np.testing.assert_allclose(frame.iloc[:, 2:].astype(float), expected.iloc[:, 2:])
    for name in "cmapss/train_FD001.txt", "debutanizer/debutanizer_data.txt":
        expected = np.loadtxt(real_data / name)
        (table,) = open_tables(real_data / name, names=[f"c{place}" for place in range(expected.shape[1])])
        np.testing.assert_array_equal(read_frame(table), expected)

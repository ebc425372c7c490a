import csv
import gzip
import io

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.tables import _chunks, _format, encode_table

N = np.arange(120)
FRAME = pd.DataFrame(
    {
        "site": np.resize(["news", "café", "shop", None], 120),
        "price": np.where(N % 7 == 0, np.nan, N * 12.5 - 300),
        "count": N % 3,
        "y": np.where(N % 5 == 0, "yes", "no"),
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
WITH_COMMAS = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()
LABELS = (FRAME["y"] == "yes").to_numpy()


def with_line(number, line):
    """The clean log with one more line, which gets this number."""
    return "\n".join([*LINES[: number - 1], line, *LINES[number - 1 :]]) + "\n"


def read(path):
    """The ids of an encoded table, and its labels if it has any."""
    with h5py.File(path) as file:
        return file["ids"][:], file["labels"][:] if "labels" in file else None


@pytest.fixture(scope="module")
def fitted():
    return FieldEncoder().fit(FRAME.drop(columns="y"))


@pytest.fixture
def encode(tmp_path):
    """A function that encodes a file's content, and returns the encoder, the ids and the labels."""

    def run(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"label": "y", "positive": "yes", "verbose": False, **options}
        return encode_table(tmp_path / name, tmp_path / "out.h5", **options), *read(tmp_path / "out.h5")

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_chunks, "CHUNK_ROWS", 1)


SPELLINGS = {
    "clean": (CLEAN, {}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "log.CSV.GZ"}),
    "parquet": (FRAME.set_axis(N[::-1] ** 2).to_parquet(), {"name": "log.parquet"}),
    "parquet categories": (FRAME.astype({"site": "category"}).to_parquet(), {"name": "part-0"}),
    "tsv": (CLEAN.replace(",", "\t"), {"name": "log.tsv"}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "given separator": (CLEAN.replace(",", "\x01"), {"sep": "\x01"}),
    "decimal comma": (WITH_COMMAS, {"decimal": ","}),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "quotes": (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL), {}),
    "spaced quotes": (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "), {}),
    "empty rows": ("\n" + with_line(4, "\n   \n,,,") + ",,,\n\n", {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "title": ("Export of 1 May\n\n" + CLEAN, {"skip_rows": 2}),
    "title of one cell": ("Export\n\n" + CLEAN, {}),
    "units": (with_line(2, ",EUR,,"), {}),
    "no header": ("\n".join(LINES[1:]), {"names": list(FRAME)}),
    "header and names": (CLEAN, {"names": list(FRAME)}),
    "letter case": (CLEAN.replace(LINES[0], LINES[0].upper()).replace("yes", "Yes", 3), {}),
    "saved index": (FRAME.to_csv(), {}),
    "row names": (FRAME.to_csv(index_label=False), {}),
    "row counter": (FRAME.assign(row=N + 1).to_csv(index=False), {}),
    "code": (WITH_COMMAS.replace(";;", ";-9999,0;"), {"decimal": ",", "na_values": [-9999]}),
    "values in capitals": (CLEAN.replace("café", "CAFÉ", 9).replace("news", "News"), {}),
    "dropped": (FRAME.assign(leak=N).to_csv(), {"drop": ["leak", ""]}),
}


@pytest.mark.parametrize(("content", "options"), SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("reuse", [False, True])
def test_every_spelling_gives_the_ids_of_the_dataframe(encode, fitted, content, options, reuse):
    _, ids, labels = encode(content, encoder=fitted if reuse else None, **options)
    np.testing.assert_array_equal(ids, fitted.transform(FRAME))
    np.testing.assert_array_equal(labels, LABELS)


FAULTS = {
    "short row": (with_line(9, "\nnews,1,no"), {}, "line 10: expected 4 cells separated by ',', found 3"),
    "long row": (with_line(9, "news,1,5,1,no"), {}, "line 9: expected 4 cells.*found 5"),
    "unknown label": (with_line(9, "\n \nnews,1,1,maybe"), {}, "line 11: .*'maybe' here and 'no' at .*line 3"),
    "no label": (with_line(9, "Total,12,,"), {}, "line 9: the label 'y' is empty"),
    "no positive": (CLEAN, {"positive": None}, "line 2: .*must be 0 or 1, found 'yes'.*`positive`"),
    "wrong positive": (CLEAN, {"positive": "yse"}, "positive='yse' or one other value"),
    "missing label": (CLEAN, {"label": "clicked"}, "no column 'clicked'.*Its columns are"),
    "missing drop": (CLEAN, {"drop": ["prize"]}, "no column 'prize'. Did you mean 'price'"),
    "missing categorical": (CLEAN, {"encoder": FieldEncoder(categorical=["user"])}, "no column 'user'"),
    "wrong separator": (CLEAN, {"sep": ";"}, "seems to be ',': pass sep=','"),
    "wrong separator and names": (CLEAN, {"sep": ";", "names": list("abcy")}, "seems to be ',': pass sep=','"),
    "title": ("Export,1 May\n\n" + CLEAN, {}, "start at line 3.*skip_rows=2"),
    "no header": ("\n".join(LINES[1:]), {}, "no header: pass `names`"),
    "no header or label": ("\n".join(LINES[1:]), {"label": None, "positive": None}, "seems to have no header"),
    "too few names": (CLEAN, {"names": ["a", "y"]}, "has 4 cells"),
    "same name": (CLEAN.replace("count", "site"), {}, "more than one column named 'site'"),
    "code": (CLEAN.replace(",,", ",-9999,"), {}, r"'price' often holds -9999.*na_values=\[-9999\].*na_values=\[\]"),
    "word": (CLEAN.replace(",,", ",gone,"), {}, r"'price' looks numeric.*na_values=\['gone'\]"),
    "comma and code": (WITH_COMMAS.replace(";;", ";-9999;"), {}, r"decimal=','.*na_values=\[-9999\]"),
    "stray cell": (with_line(9, "news,#DIV/0!,1,no"), {}, "line 9: Column 'price' looks numeric, but '#DIV/0!'"),
    "decimal comma": (WITH_COMMAS, {}, "line 3: .*'-287,5'.*decimal=','"),
    "open quote": (with_line(9, '"news,1,1,no'), {}, "line 9: .*quote"),
    "two stray quotes": (with_line(9, '"news,1,1,no\n"news,1,1,no'), {}, "line 9: a quote is not closed"),
    "last column's quote": (with_line(9, 'news,1,1,"no'), {"label": None, "positive": None}, "line 9: a quote"),
    "empty": ("", {}, "is empty"),
    "header only": (LINES[0] + "\n", {}, "no rows of data"),
    "latin-1": (CLEAN.encode("latin-1"), {}, "not utf-8 text.*`encoding`"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-30], {}, "unfinished gzip"),
    "cut parquet": (FRAME.to_parquet()[:-30], {}, "not a readable Parquet"),
    "parquet label": (FRAME.assign(y=N).to_parquet(), {"positive": None}, "row 3: .*found 2"),
}


@pytest.mark.parametrize(("content", "options", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_leaves_nothing(encode, tmp_path, content, options, message):
    with pytest.raises(ValueError, match=message) as error:
        encode(content, **options)
    assert "log.csv" in str(error.value)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": "\\t"}, "one ASCII character"),
        ({"skip_rows": -1}, "skip_rows=-1"),
        ({"decimal": ";"}, "`decimal` must be one of"),
        ({"encoding": "utf-9"}, "encoding='utf-9'"),
        ({"positive": ["yes"]}, "one value of the label"),
        ({"label": None}, "needs a `label`"),
        ({"drop": 3}, "list of column names"),
        ({"drop": ["site", "price", "count"]}, "no column to encode"),
    ],
)
def test_bad_arguments(encode, options, message):
    with pytest.raises(ValueError, match=message):
        encode(CLEAN, **options)


def test_the_output_never_replaces_an_input(encode):
    with pytest.raises(ValueError, match="must not be one of the files"):
        encode(CLEAN, name="out.h5")


@pytest.mark.parametrize(
    ("no", "yes", "positive"), [("0", "1.0", None), ("False", "TRUE", None), ("-1", "+1", 1), ("1", "0", 0)]
)
def test_labels(encode, no, yes, positive):
    labels = encode(CLEAN.replace(",no", f",{no}").replace(",yes", f",{yes}"), positive=positive)[2]
    np.testing.assert_array_equal(labels, LABELS)


def test_a_fitted_encoder_is_used_as_it_is(encode, fitted):
    other = FRAME.iloc[:9, ::-1].assign(site="new", extra=1)
    encoder, ids, _ = encode(other.to_csv(index=False), encoder=fitted)
    assert encoder is fitted
    np.testing.assert_array_equal(ids, fitted.transform(other))
    with pytest.raises(ValueError, match=r"log.csv has no column 'count'"):
        encode(other.drop(columns="count").to_csv(), encoder=fitted)
    with pytest.raises(ValueError, match=r"line 4: Column 'price' was fitted on numbers, but holds '3 kg'"):
        encode(with_line(3, ",,,\nnews,3 kg,1,no"), encoder=fitted)
    with pytest.raises(ValueError, match="fitted with the column 'count', so it cannot be `label`"):
        encode(CLEAN, encoder=fitted, label="count")
    with pytest.warns(UserWarning, match="knows none of the values of column 'site'"):
        encode(FRAME.assign(site="new").to_csv(), encoder=fitted)
    with pytest.warns(UserWarning, match="No row .* positive='yes'"):
        encode(CLEAN.replace("yes", "no"), encoder=fitted)
    with pytest.raises(ValueError, match=r"No row .* positive='yes'"):
        encode(CLEAN.replace("yes", "no"))


def test_without_a_label_every_row_is_kept_in_order(encode, fitted):
    text = FRAME.drop(columns="y").to_csv(index=False) + ",,\n"
    _, ids, labels = encode(text, encoder=fitted, label=None, positive=None)
    assert labels is None
    assert ids.tolist() == [*fitted.transform(FRAME).tolist(), [1, 1, 1]]


def test_several_files_are_one_table(tmp_path, fitted, capsys):
    (tmp_path / "in").mkdir()
    FRAME[:50].to_csv(tmp_path / "in/day_2.csv.gz", index=False)
    FRAME.iloc[50:, ::-1].to_parquet(tmp_path / "in/day_10.parquet")
    (tmp_path / "in/day_3.csv").write_text(LINES[0])
    (tmp_path / "in/_SUCCESS").touch()
    encoder = FieldEncoder()
    assert encode_table(tmp_path / "in", tmp_path / "out.h5", "y", encoder, "yes") is encoder
    np.testing.assert_array_equal(read(tmp_path / "out.h5")[0], fitted.transform(FRAME))
    np.testing.assert_array_equal(encoder.transform(FRAME), fitted.transform(FRAME))
    assert "Encoding: 100%" in capsys.readouterr().err
    FRAME.assign(more=1).to_csv(tmp_path / "in/day_11.csv", index=False)
    with pytest.raises(ValueError, match=r"day_2.csv.gz has no column 'more'"):
        encode_table(tmp_path / "in", tmp_path / "out.h5", "y", positive="yes")


def test_ids_stay_distinct_text(encode):
    codes = ["00123", "123", "1e5", "100000", "10000169349117863715", "10000169349117863716"]
    text = "id,y\n" + "".join(f"{code},yes\n" for code in codes)
    ids = encode(text, encoder=FieldEncoder(min_count=1, categorical=["id"]))[1]
    assert ids[:, 0].tolist() == [2 + sorted(codes).index(code) for code in codes]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("hash_buckets", [None, 100, 10**6])
def test_digits_that_turn_into_hex_late(encode, hash_buckets):
    ids = [str(10_000_000 + n % 70_000) for n in range(150_000)] + ["68fd1e64"] * 2
    frame = pd.DataFrame({"id": ids, "y": "yes"})
    encoder, ids, _ = encode(frame.to_csv(index=False), encoder=FieldEncoder(2, hash_buckets=hash_buckets))
    assert encoder.field_sizes_ == {"id": 102 if hash_buckets == 100 else 70_003}
    expected = FieldEncoder(2, categorical=["id"], hash_buckets=hash_buckets).fit_transform(frame[["id"]])
    np.testing.assert_array_equal(ids, expected)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("last", [b"a,maybe", b"a", b'"a,no\n"b,no'])
def test_a_late_fault_has_the_right_line(encode, last):
    with pytest.raises(ValueError, match=r"log.csv, line 30004: "):
        encode(b'site,y\n"two\nlines",yes\n' + (b"a" * 80 + b",no\n") * 30_000 + last)


def test_an_interrupted_run_leaves_the_old_output_and_an_unfitted_encoder(encode, tmp_path, monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt("stop")

    before = encode(CLEAN)[1]
    encoder = FieldEncoder()
    monkeypatch.setattr(_format, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt, match="stop"):
        encode("\n".join(LINES[:9]), encoder=encoder)
    np.testing.assert_array_equal(read(tmp_path / "out.h5")[0], before)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "out.h5"]
    assert not hasattr(encoder, "field_sizes_")


cell = st.text('ab7.0 ,;\t"é') | st.just("two\nlines\nmore")


@given(st.lists(st.tuples(cell, cell, st.integers(0, 1)), min_size=1), st.sampled_from(",;\t|"), st.integers(0, 2))
def test_reads_whatever_the_csv_module_writes(tmp_path_factory, rows, sep, quoting):
    rows = [(f"<{a}", f"<{b}", y) for a, b, y in rows]
    text = io.StringIO()
    folder = tmp_path_factory.mktemp("csv")
    csv.writer(text, delimiter=sep, quoting=quoting).writerows([("a", "b", "y"), *rows])
    (folder / "in.csv").write_bytes(text.getvalue().encode())
    encoder = FieldEncoder(min_count=1, categorical=["a", "b"])
    encode_table(folder / "in.csv", folder / "out.h5", "y", encoder, verbose=False)
    ids, labels = read(folder / "out.h5")
    np.testing.assert_array_equal(ids, encoder.transform(pd.DataFrame(rows, columns=["a", "b", "y"])))
    assert ids.min() >= 2
    assert labels.tolist() == [y for _, _, y in rows]


def test_a_code_that_fills_most_of_its_column_or_is_declared_real_is_kept(encode):
    for code_rows, options in (N % 9 > 0, {}), (N % 9 == 0, {"na_values": []}):
        ids = encode(FRAME.assign(price=np.where(code_rows, 99999, N)).to_csv(), **options)[1]
        assert ids[code_rows, 1].min() == ids[:, 1].max() == ids[~code_rows, 1].max() + 1


def test_the_encoder_remembers_the_codes(encode, tmp_path):
    text = CLEAN.replace(",,", ",-9999,")
    encode(text, na_values=[-9999])[0].save(tmp_path / "encoder.json")
    encoder, ids, _ = encode(text, encoder=FieldEncoder.load(tmp_path / "encoder.json"))
    np.testing.assert_array_equal(ids, FieldEncoder().fit_transform(FRAME.drop(columns="y")))
    np.testing.assert_array_equal(encoder.transform(FRAME.fillna({"price": -9999})[:1]), ids[:1])


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="this pyarrow cannot write such a file")
def test_newer_and_older_parquet_types(encode):
    ends = np.array(["9999-12-31", "2024-01-01T05"] * 5, "datetime64[us]")
    frame = pd.DataFrame({"ends": ends, "site": ["a", "b"] * 5, "price": [1.5, 2.5] * 5, "y": "yes"})
    types = {"ends": pa.timestamp("us"), "site": pa.string_view(), "price": pa.decimal32(4, 1), "y": pa.string()}
    stored = io.BytesIO()
    pq.write_table(pa.table(frame).cast(pa.schema(types)), stored, use_deprecated_int96_timestamps=True)
    np.testing.assert_array_equal(encode(stored.getvalue())[1], FieldEncoder().fit_transform(frame.drop(columns="y")))

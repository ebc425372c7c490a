import datetime
import decimal
import json
import pickle
import re
import string
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from keras_seq.data.field_encoder import FieldEncoder
from keras_seq.data.field_encoder._encoder import encode
from keras_seq.data.field_encoder._kinds import counts


def column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def ids_of(values, dtype=None, **options):
    """The codes of the first field, from an encoder that is fitted on these values."""
    return FieldEncoder(**{"min_count": 1, **options}).fit_transform(column(values, dtype))[:, 0].tolist()


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": rng.choice(["a", "b", "c", None], 600),
            "price": np.where(rng.random(600) < 0.1, np.nan, rng.lognormal(size=600)),
            "rate": rng.choice([-1.1, 0.0, 1 / 3], 600),
            "user": [f"u{n}" for n in rng.zipf(1.3, 600)],
        }
    )


def test_rare_and_unseen_are_0_missing_is_1_and_the_rest_are_sorted():
    encoder = FieldEncoder(min_count=2).fit(column(["b", "b", "a", "a", "once", None]))
    ids = encoder.transform(column(["a", "b", "once", "new", None, "", " b ", "NA"]))
    assert ids.dtype == np.int32
    assert ids[:, 0].tolist() == [2, 3, 0, 0, 1, 1, 3, 1]
    assert encoder.field_sizes_ == {"x": 4}


@pytest.mark.parametrize("options", [{}, {"categorical": ["x"]}, {"categorical": ["x"], "hash_buckets": 1}])
def test_seven_is_seven_in_any_type(options):
    sevens = [
        column([7, 8]),
        column([7.0, 8.0, np.nan]),
        column([7, 8, None], "Int64"),
        column([7, 8], "float32"),
        column([8, 7, None], "category").iloc[[1, 0, 2]],
        column(["7", "8.0", ""]),
        column([7.0, " 8", None], object),
        column([decimal.Decimal("7.00"), decimal.Decimal(8)]),
    ]
    expected = [2, 2, 1] if "hash_buckets" in options else [2, 3, 1]
    for fitted in sevens:
        encoder = FieldEncoder(min_count=1, **options).fit(fitted)
        for asked in sevens:
            assert encoder.transform(asked)[:, 0].tolist() == expected[: len(asked)]


def test_ids_stay_distinct_text():
    codes = ["00123", "123", "1e5", "100000", "10000169349117863715", "10000169349117863716"]
    assert len(set(ids_of(codes, categorical=["x"]))) == 6
    assert len(set(ids_of(codes))) == 6
    assert ids_of([2**63 + 1, 2**63 + 2], "uint64") == ids_of([10**30, 10**30 + 1], object) == [2, 3]


def test_ids_that_lost_digits_or_zeros_are_refused():
    with pytest.raises(ValueError, match=r"'x'.*lost its last digits.*index 1"):
        ids_of([1.0, 1e19], categorical=["x"])
    with pytest.raises(ValueError, match=r"'00123'.*number 123.*lost its zeros"):
        FieldEncoder(min_count=1).fit(column(["00123", "4"])).transform(column([4, 123]))


def test_booleans_accents_float32_and_dates_encode_like_their_text():
    day = datetime.date(2024, 2, 1)
    fitted = pd.DataFrame({"a": [True], "b": [unicodedata.normalize("NFD", "é")], "c": np.float32([1.1]), "d": [day]})
    encoder = FieldEncoder(min_count=1, categorical=list("abcd")).fit(fitted)
    asked = pd.DataFrame({"a": ["TRUE"], "b": ["é"], "c": ["1.1"], "d": ["2024-02-01"]})
    for each in fitted, asked, asked.assign(d=pd.to_datetime(asked["d"])):
        assert encoder.transform(each).tolist() == [[2, 2, 2, 2]]


@given(st.lists(st.floats(), min_size=1, max_size=60), st.integers(2, 8))
def test_ids_of_numbers_rise_with_them_and_fit_the_field(numbers, num_bins):
    encoder = FieldEncoder(min_count=1, num_bins=num_bins, kinds={"x": "number"}).fit(column(numbers))
    x = np.sort(numbers)
    ids = encoder.transform(column(x))[:, 0]
    assert (ids[np.isnan(x)] == 1).all()
    assert (np.diff(ids[~np.isnan(x)], prepend=2) >= 0).all()
    assert ids.max() < encoder.field_sizes_["x"] <= max(3, num_bins) + 2
    assert encoder.transform(column([repr(float(n)) for n in x]))[:, 0].tolist() == ids.tolist()


@pytest.mark.parametrize("hash_buckets", [None, 50])
def test_partial_fit_in_any_order_equals_fit(frame, hash_buckets):
    frame = pd.concat([frame] * 80).assign(fine=np.random.default_rng(0).normal(size=48_000))
    pieces = FieldEncoder(hash_buckets=hash_buckets)
    for start in 30_000, 0, 15_000, 45_000:
        pieces.partial_fit(frame.iloc[start : start + 15_000])
    np.testing.assert_array_equal(pieces.transform(frame), FieldEncoder(hash_buckets=hash_buckets).fit_transform(frame))


def test_a_vocabulary_merged_in_parts_gives_the_same_ids(frame, monkeypatch):
    frame = frame.assign(late=[None] * 500 + ["é", " ", "日本", ""] * 25)
    whole = FieldEncoder(min_count=2).fit_transform(frame)
    monkeypatch.setattr(counts, "_VALUES_PER_PART", 3)
    pieces = FieldEncoder(min_count=2)
    for start in range(0, 600, 100):
        pieces.partial_fit(frame.iloc[start : start + 100])
    np.testing.assert_array_equal(pieces.transform(frame), whole)


def test_partial_fit_follows_digits_that_turn_into_hex():
    encoder = FieldEncoder(min_count=1).partial_fit(column(range(100, 200))).partial_fit(column(["68fd1e64"]))
    assert encoder.field_sizes_ == {"x": 103}
    encoder = FieldEncoder().partial_fit(column(np.arange(40_000) / 2)).partial_fit(column(["a"] * 9000))
    with pytest.raises(ValueError, match=r"began as numbers, but later holds 'a'. Name it in `kinds`"):
        encoder.transform(column(["1f"]))


def mix(x):
    """SplitMix64 in plain Python, as an independent check of the hash."""
    x = x * 0x9E3779B97F4A7C15 % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


@given(st.lists(st.text("az09-_ж日"), max_size=5))
def test_the_hash_is_the_documented_one(words):
    assert mix(1) == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0.
    words = [f"<{word}>" for word in words]
    encoder = FieldEncoder(hash_buckets=97).fit(column([f"id{n}" for n in range(98)]))
    expected = [2 + mix(sum((b + 1) * mix(i + 1) for i, b in enumerate(w.encode())) % 2**64) % 97 for w in words]
    assert encoder.transform(column([None, *words, ""]))[:, 0].tolist() == [1, *expected, 1]


def test_only_large_vocabularies_are_hashed_and_evenly():
    frame = pd.DataFrame({"user": [f"{n:08x}" for n in range(64_000)], "site": ["a", "b"] * 32_000})
    encoder = FieldEncoder(hash_buckets=64).fit(frame)
    assert encoder.field_sizes_ == {"user": 66, "site": 4}
    assert np.abs(np.bincount(encoder.transform(frame)[:, 0])[2:] - 1000).max() < 130


def test_columns_are_matched_by_name(frame):
    encoder = FieldEncoder().fit(frame)
    other = frame.iloc[:, ::-1].assign(extra=1).rename(columns={"site": "Site "})
    np.testing.assert_array_equal(encoder.transform(other), encoder.transform(frame))
    assert encoder.transform(frame[:0]).shape == (0, 4)
    with pytest.raises(ValueError, match=r"no column 'price'. Did you mean 'prices'\?"):
        encoder.transform(frame.rename(columns={"price": "prices"}))
    with pytest.raises(ValueError, match="more than one column named 'site'"):
        FieldEncoder().fit(frame[["site", "site"]])


@pytest.mark.parametrize(
    "stray", ["#DIV/0!", "1,5", "1,234.5", "(3)", "3-", "\u22123", "3 kg", "3kg", "EUR3", "$3", "about 3"]
)
def test_a_stray_cell_does_not_silently_make_numbers_categorical(stray):
    with pytest.raises(ValueError, match=r"'x' looks numeric, but .* is not a plain number"):
        ids_of([*range(50), stray])
    if "," not in stray:
        with pytest.warns(UserWarning, match="treated as categorical"):
            assert ids_of([1, 2] * 25 + [stray]).count(0) == 0
    with pytest.raises(ValueError, match=r"fitted on numbers.*index 1"):
        FieldEncoder().fit(column(range(50))).transform(column(["1", stray]))
    assert len(set(ids_of([*range(50), stray], categorical=["x"]))) == 51


def test_words_for_missing_leave_a_column_numeric():
    assert ids_of([0, 1, 4, "NA", "n/a", "?", "NULL", "none"], num_bins=2) == [2, 2.25, 3] + [1] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_count": 0}, "min_count=0"),
        ({"num_bins": 1}, "num_bins=1"),
        ({"num_bins": 10**9}, "at most 10000"),
        ({"hash_buckets": 2**31}, "at most 2147483645"),
        ({"categorical": None}, "list of column names"),
        ({"categorical": ["sit"]}, "`categorical`.*Did you mean 'site'"),
    ],
)
def test_bad_arguments(frame, options, message):
    with pytest.raises(ValueError, match=message):
        FieldEncoder(**options).fit(frame)


def test_bad_frames(frame):
    with pytest.raises(TypeError, match="must be a pandas, polars or Arrow table"):
        FieldEncoder().fit(frame).transform(frame.to_numpy())
    with pytest.raises(ValueError, match="at least one row"):
        FieldEncoder().fit(frame[:0])
    with pytest.raises(ValueError, match="one number or text in each cell"):
        ids_of([[1], [2]], categorical=["x"])
    with pytest.raises(NotFittedError, match="Call `fit` first"):
        FieldEncoder().transform(frame)


def test_works_in_a_scikit_learn_pipeline(frame):
    y = frame["site"] == "a"
    frame = frame[["site", "user"]]
    pipeline = clone(make_pipeline(FieldEncoder(num_bins=4), OneHotEncoder(), LogisticRegression()))
    assert pipeline.fit(frame, y).score(frame, y) == 1
    assert list(FieldEncoder().set_output(transform="pandas").fit_transform(frame)) == list(frame)
    assert "FieldEncoder" in FieldEncoder()._repr_html_()


def test_save_and_load(frame, tmp_path):
    encoder = FieldEncoder(hash_buckets=np.int64(30), categorical=["site"]).fit(frame)
    encoder.save(tmp_path / "encoder.json")
    loaded = FieldEncoder.load(tmp_path / "encoder.json")
    assert loaded.get_params() == encoder.get_params()
    assert loaded.field_sizes_ == encoder.field_sizes_
    np.testing.assert_array_equal(loaded.transform(frame), encoder.transform(frame))
    with pytest.raises(ValueError, match="call `grow`"):
        loaded.partial_fit(frame)


VERSION_1 = {
    "format": "keras_seq.FieldEncoder",
    "version": 1,
    "params": {"min_count": 5, "num_bins": 20, "categorical": [], "hash_buckets": 1000},
    "fields": [
        {"name": "a", "kind": "bins", "edges": [0.5, 2.5]},
        {"name": "b", "kind": "numbers", "values": [-1.0, 7.0]},
        {"name": "c", "kind": "categories", "values": ["x", "y"]},
        {"name": "d", "kind": "hashed", "buckets": 1000},
    ],
}


def test_version_1_stays_readable(tmp_path):
    (tmp_path / "e.json").write_text(json.dumps(VERSION_1))
    ids = FieldEncoder.load(tmp_path / "e.json").transform(pd.DataFrame({"a": [2.5], "b": 7, "c": "x", "d": "a"}))
    assert ids.tolist() == [[4, 3, 2, 2 + mix(98 * mix(1) % 2**64) % 1000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({**VERSION_1, "version": 4}), "format version 4.*Upgrade"),
        (json.dumps(VERSION_1)[:-9], "cut short"),
        ("a,b\n1,2\n", "not a saved FieldEncoder"),
        (json.dumps({**VERSION_1, "fields": []}), "damaged"),
        (json.dumps(VERSION_1).replace("0.5", "3.5"), "damaged.*rising"),
        (json.dumps(VERSION_1).replace('"y"', '"x"'), "damaged.*distinct"),
        (json.dumps(VERSION_1).replace('"edges"', '"cuts"'), "damaged"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "e.json").write_text(text)
    with pytest.raises(ValueError, match=f"e.json.*{message}"):
        FieldEncoder.load(tmp_path / "e.json")


def test_durations_are_refused_and_times_of_day_are_their_text():
    with pytest.raises(ValueError, match="'x' holds durations"):
        FieldEncoder().fit(column(pd.to_timedelta([1, 2], "s")))
    encoder = FieldEncoder(min_count=1).fit(column([datetime.time(0), datetime.time(9, 30)]))
    assert encoder.transform(column(["09:30:00", "00:00:00"])).tolist() == [[3], [2]]


def test_a_column_of_unknown_values_is_pointed_out():
    with pytest.warns(UserWarning, match="none of the values of column 'x'"):
        FieldEncoder().fit(column(["Portugal"] * 5)).transform(column(["PT"] * 100))


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_knots_are_quantiles(rows):
    x = 1e12 + 1e6 * np.random.default_rng(0).lognormal(size=rows)
    positions = np.array(ids_of(x, num_bins=11, kinds={"x": "number"}))
    assert (np.minimum(positions // 1, 11) == 2 + pd.qcut(x, 10, labels=False)).mean() > 0.99


def test_a_common_value_takes_one_knot():
    positions = np.array(ids_of([0] * 9000 + list(range(1, 91)), num_bins=10))
    assert (positions[:9000] == 2).all()
    assert np.bincount(positions[9000:].astype(int)).max() <= 11


def test_a_far_code_has_a_knot_that_no_other_value_shares():
    positions = np.array(ids_of([*np.linspace(0.5, 27, 200), *[999] * 5000], num_bins=8))
    assert (positions[:200].max(), set(positions[200:])) == (8, {9})


SPELLINGS = [
    ["Mobile", "mobile.", "\uff2dobile\0", " MOBILE\t", "\ufeffMobile\xa0"],
    ["New York", "new  york", "NEW\xa0YORK"],
    ["Café", unicodedata.normalize("NFD", "café"), "CAFÉ"],
    [True, "TRUE", "true", 1, 1.0, "1.00"],
    ["2024-03-02T01:00:00.000", "2024-03-02 01:00:00", pd.Timestamp("2024-03-02 01:00")],
    [None, "", "N/A", "null", np.nan],
]


@pytest.mark.parametrize("buckets", [None, 2000])
@pytest.mark.parametrize("fitted_on", [0, 1, -1])
def test_one_value_has_one_id_in_any_spelling(buckets, fitted_on):
    fitted = [each[fitted_on] for each in SPELLINGS] + [f"id{n}" for n in range(2001)]
    encoder = FieldEncoder(1, hash_buckets=buckets).fit(column(fitted, object))
    ids = [{encoder.transform(column([cell] * n))[0, 0] for cell in each for n in (1, 2)} for each in SPELLINGS]
    assert [len(each) for each in ids] == [1] * len(SPELLINGS)
    assert len(set.union(*ids) - {0}) == len(SPELLINGS)
    assert ids[-1] == {1}


def test_flags_and_their_digits_are_one():
    assert FieldEncoder(1).fit(column([0, 1])).transform(column([True, False])).tolist() == [[3], [2]]
    assert FieldEncoder(1).fit(column([False, True])).transform(column([1, 0])).tolist() == [[3], [2]]


def test_letter_case_counts_where_a_program_made_it_or_the_user_says_so():
    assert ids_of(["Mobile", "mobile", "F", "f"]) == [3, 3, 2, 2]
    assert len(set(ids_of(list(string.ascii_letters)))) == 52
    assert ids_of(["aBc", "abc"], categorical=["x"]) == [2, 3]


@pytest.mark.parametrize("letters", [["V57", "E909"], ["V45.81"], ["10A", "V3"]])
def test_codes_among_numbers_are_a_category(letters):
    codes = [*map(str, range(400, 460)), "250.01", "250.8", *letters]
    assert len(set(ids_of([*codes * 3, "?"]))) == len(codes) + 1


def test_some_dozens_of_numbers_with_one_letter_are_names_and_more_are_measurements():
    assert FieldEncoder(1).fit(pd.DataFrame({"bus": [f"{n}b" for n in range(30)]})).field_sizes_ == {"bus": 32}
    with pytest.raises(ValueError, match="looks numeric"):
        FieldEncoder().fit(pd.DataFrame({"depth": [f"{n}m" for n in range(300)]}))


@pytest.mark.parametrize("strays", [["E01"], ["unknown"] * 100])
def test_measurements_among_codes_or_words_are_refused(strays):
    with pytest.raises(ValueError, match=f"looks numeric, but {strays[0]!r}"):
        ids_of([*np.linspace(0, 1, 200), *strays])


def test_a_saved_index_and_a_row_counter_are_left_out_unless_named(frame):
    shuffled = np.random.default_rng(0).permutation(800)[:600]
    wider = frame.assign(**{"Unnamed: 0": 7, "": 1, "row": shuffled})
    encoder = FieldEncoder().fit(wider)
    assert encoder.left_out_ == {"Unnamed: 0": "it has no name", "": "it has no name", "row": "it numbers the rows"}
    np.testing.assert_array_equal(encoder.transform(frame), FieldEncoder().fit_transform(frame))
    assert pickle.loads(pickle.dumps(encoder)).left_out_ == encoder.left_out_
    assert list(FieldEncoder(kinds={"row": "number", "Unnamed: 0": "auto"}).fit(wider).left_out_) == [""]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": None}, "'user' is wholly empty"),
        ({"rate": np.nan}, "'rate' is wholly empty"),
        ({"rate": lambda frame: 100 * frame["rate"]}, "column 'rate' lies far outside"),
        ({"price": lambda frame: frame["price"].mask(frame.index < 9, -999)}, "'price' often holds -999"),
        ({"user": None, "rate": 50}, "'rate' lies far outside.*'user' is wholly empty"),
    ],
)
def test_data_unlike_the_training_data_gets_one_warning(frame, change, message):
    encoder = pickle.loads(pickle.dumps(FieldEncoder().fit(frame)))
    with pytest.warns(UserWarning, match=message) as caught:
        encoder.transform(frame.assign(**change))
    assert len(caught) == 1
    assert (encoder.transform(frame.assign(site=None))[:, 0] == 1).all()


def test_polars_and_arrow_tables_are_matched_by_name(frame):
    polars = pytest.importorskip("polars")
    frame = frame.assign(id=pd.array([2**60 + 1, 2**60 + 2, None] * 200), tags=[["a"], ["b", "a"]] * 300)
    expected = FieldEncoder().fit(frame)
    arrow = pa.table(frame)
    for table in arrow, arrow.to_batches()[0], polars.from_arrow(arrow).cast({"site": polars.Categorical}):
        assert FieldEncoder().fit(table).fields_ == expected.fields_
        backwards = table.select(list(frame)[::-1])
        np.testing.assert_array_equal(expected.transform(backwards), expected.transform(frame))
        np.testing.assert_array_equal(expected.transform(backwards.slice(1, 1)), expected.transform(frame[1:2]))


def test_the_estimators_way_in_ignores_the_global_output_setting(frame):
    with sklearn.config_context(transform_output="pandas"):
        assert type(encode(FieldEncoder().fit(frame), frame)) is np.ndarray


def test_a_pickle_holds_the_saved_format_and_no_private_name(frame):
    encoder = FieldEncoder().fit(frame)
    stored = pickle.dumps(encoder)
    assert re.findall(rb"keras_seq[.\w]*|pyarrow|numpy", stored) == [
        b"keras_seq.data.field_encoder",
        b"keras_seq.FieldEncoder",
    ]
    np.testing.assert_array_equal(pickle.loads(stored).transform(frame), encoder.transform(frame))
    assert pickle.loads(pickle.dumps(FieldEncoder(3))).min_count == 3

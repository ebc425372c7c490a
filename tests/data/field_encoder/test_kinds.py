import datetime
import json
import pickle
import uuid

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

from keras_seq.data import FieldEncoder, encode_table
from tests.helpers import numpy, tensorflow_only

RNG, N = np.random.default_rng(0), np.arange(400)
LOG = pd.DataFrame(
    {
        "site": np.resize(["news", "shop", None], 400),
        "item": N % 40 * 7,
        "price": np.where(N % 9 == 0, np.nan, RNG.lognormal(size=400).round(3)),
        "tags": [[["a", "b c", "it's"][i] for i in range(n % 4)] for n in N],
        "seen": [RNG.choice(40, n % 5) * 7 for n in N],
        "genres": [["x|y", "y", "y|z z|x", ""][n % 4] for n in N],
        "photo": [None if n == 3 else RNG.normal(5, 2, 3).round(4) for n in N],
        "when": pd.date_range("2023-12-30 22:00", periods=400, freq="25h"),
    }
)


@pytest.fixture(scope="module")
def encoder():
    return FieldEncoder(min_count=1, num_bins=8, kinds="auto").fit(LOG)


def codes(values, new=None, **options):
    encoder = FieldEncoder(**{"min_count": 1, "kinds": "auto", **options}).fit(pd.DataFrame({"c": values}))
    return encoder.transform(pd.DataFrame({"c": values if new is None else new})).tolist()


def test_what_each_column_is_taken_to_be(encoder):
    assert {name: (field.kind, field.shares) for name, field in encoder.fields_.items()} == {
        **dict.fromkeys(["site", "item.code", "genres.whole"], ("category", None)),
        **dict.fromkeys(["when.hour", "when.weekday", "when.day", "when.month"], ("category", None)),
        **dict.fromkeys(["item", "price"], ("number", None)),
        **dict.fromkeys(["tags", "genres"], ("tokens", None)),
        "seen": ("tokens", "item.code"),
        "photo": ("vector", None),
    }
    assert encoder.transform(LOG).shape == (400, len(encoder.get_feature_names_out()))
    assert list(encoder.feature_names_in_) == list(LOG)


def test_numbers_lie_between_knots():
    assert codes([1.0, 2.5, 4.5], [0, 1.75, 4, 99, None]) == [[2], [2.5], [3.75], [4], [1]]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=60), st.integers(2, 9))
def test_positions_rise_with_the_numbers(values, knots):
    positions = np.ravel(codes(sorted(values), num_bins=knots, kinds={"c": "number"}))
    assert (np.diff(positions) >= 0).all()
    assert positions[0] == 2
    assert positions[-1] <= knots + 1


def test_tokens_keep_the_last_and_an_empty_list_is_missing():
    new = [["b", "a", "c"], ["new", None], [], None]
    assert codes([["a", "b"], ["c"]], new, max_tokens=2) == [[2, 4], [0, -1], [1, -1], [1, -1]]


@pytest.mark.parametrize("separator", ["|", ";", ", ", " "])
def test_tokens_in_text(separator):
    cells = [separator.join(cell) for cell in (["b", "a"], ["c"], [])]
    assert codes(cells, kinds={"c": "tokens"}, max_tokens=2) == [[3, 2], [4, -1], [1, -1]]


@given(st.lists(st.lists(st.text("ab ,'\"\\é|", min_size=1).map(str.strip), max_size=4), min_size=2, max_size=5))
def test_lists_read_alike_however_they_are_written(lists):
    expected = codes(lists, kinds={"c": "tokens"})
    for write in str, json.dumps, lambda cell: str(np.array(cell)), lambda cell: str(list(np.array(cell))):
        assert codes(lists, [write(cell) for cell in lists], kinds={"c": "tokens"}) == expected


def test_vectors_are_centred_and_scaled():
    assert codes([[0.5, 3], [2.5, 3], None]) == [[-1, 0], [1, 0], [0, 0]]


def test_dates_are_their_parts_on_the_local_clock():
    times = pd.Series(pd.to_datetime(["2024-02-29 23:30", "2025-03-02 00:00", None])).dt.tz_localize("Asia/Tokyo")
    expected = (2 + np.array([[23, 3, 28, 1], [0, 6, 1, 2], [-1] * 4])).tolist()
    unix = (times.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()
    for spelling in times, times.astype("string"), unix, 1000 * unix:
        assert codes(spelling, kinds={"c": "date"}) == expected
    assert codes([datetime.date(2024, 3, 4), datetime.date(2024, 3, 10)]) == [[2], [8]]


def test_dates_that_could_be_read_two_ways():
    with pytest.warns(UserWarning, match="order of day and month"):
        assert codes(["03/04/2024", "04/04/2024"]) == [[2], [3]]
    with pytest.raises(ValueError, match=r"'03/04/2024'.*at index 0"):
        codes(["03/04/2024"], kinds={"c": "date"})


@pytest.mark.parametrize(
    ("values", "kinds", "message"),
    [
        ([1], "automatic", "`kinds` must be None"),
        ([1], {"c": "token"}, "Did you mean 'tokens'"),
        ([1], {"d": "number"}, "`kinds` must name columns"),
        ([1, "two"], {"c": "number"}, "'two'.*at index 1"),
        ([[0.5, 1], [0.5, 1], [2.5]], {"c": "vector"}, "vectors of 2 finite numbers.*at index 2"),
        ([[0.5, np.inf]], "auto", "finite numbers"),
        ([[["a"]]], "auto", "flat lists"),
        ([["a"]], None, 'kinds="auto"'),
        ([["a"]], {"c": ("tokens", "c")}, "only share"),
    ],
)
def test_mistakes(values, kinds, message):
    with pytest.raises(ValueError, match=message):
        codes(values, kinds=kinds)


def test_one_row_is_encoded_as_in_a_batch(encoder):
    odd = LOG[:12].assign(item=LOG["item"][:12] + N[:12] % 2, genres=[" x", "y|new", None] * 4)
    for frame in odd, odd.astype({"price": "float32", "item": "Int64", "site": "category", "when": "str"}):
        rows = np.concatenate([encoder.transform(frame.iloc[[i]]) for i in range(12)])
        np.testing.assert_array_equal(rows, encoder.transform(frame))


def test_files_chunks_and_copies_give_the_same_rows(encoder, tmp_path):
    expected = encoder.transform(LOG)
    LOG.to_csv(tmp_path / "log.csv", index=False)
    LOG.to_parquet(tmp_path / "log.parquet")
    for name in "log.csv", "log.parquet":
        fitted = encode_table(tmp_path / name, tmp_path / "t.h5", None, FieldEncoder(1, 8, kinds="auto"), verbose=False)
        with h5py.File(tmp_path / "t.h5") as file:
            np.testing.assert_array_equal(file["ids"], expected)
        assert fitted.fields_ == encoder.fields_
    encoder.save(tmp_path / "encoder.json")
    chunked = FieldEncoder(1, 8, kinds="auto").partial_fit(LOG[:200]).partial_fit(LOG[200:])
    for copy in chunked, FieldEncoder.load(tmp_path / "encoder.json"), pickle.loads(pickle.dumps(encoder)):
        np.testing.assert_array_equal(copy.transform(LOG), expected)
        assert (copy.fields_, copy.kinds) == (encoder.fields_, "auto")


@tensorflow_only
@pytest.mark.parametrize("buckets", [None, 2])
def test_the_layer_gives_the_same_rows(buckets):
    frame = LOG.assign(unix=(LOG["when"] - pd.Timestamp(0)).dt.total_seconds())
    encoder = FieldEncoder(1, 8, hash_buckets=buckets, kinds={"unix": "date", "seen": ("tokens", "site")}).fit(frame)
    frame = frame.assign(item=frame["item"] + N % 3 / 2, price=frame["price"] * 2)
    columns = {name: frame[name].to_numpy("float64") for name in ("item", "price", "unix")}
    columns |= {name: frame[name].astype("string").fillna("").to_numpy(str) for name in ("site", "genres", "when")}
    columns |= {name: np.array([[*map(str, cell), *[""] * 4][:4] for cell in frame[name]]) for name in ("tags", "seen")}
    columns["photo"] = np.array([[np.nan] * 3 if cell is None else cell for cell in frame["photo"]])
    import tensorflow as tf

    layer = encoder.to_keras()
    serve = tf.function(lambda given: layer(given), input_signature=[layer.input_signature], autograph=False)
    np.testing.assert_allclose(numpy(serve(columns)), encoder.transform(frame), atol=1e-6)


@pytest.mark.parametrize("kinds", [None, "auto"])
def test_growing_keeps_every_id(kinds, tmp_path):
    names = ["site", "item", *(["tags", "seen"] if kinds else [])]
    FieldEncoder(2, 8 if kinds else 50, kinds=kinds).fit(LOG[names]).save(tmp_path / "encoder.json")
    encoder = FieldEncoder.load(tmp_path / "encoder.json")
    before, sizes = encoder.transform(LOG), encoder.field_sizes_
    later = LOG[:3].assign(site=["aaa", "aaa", "once"], item=[1, 1, 7], tags=[["A"]] * 3, seen=[[2], [2, 1], []])
    encoder.grow(later).save(tmp_path / "encoder.json")
    grown = FieldEncoder.load(tmp_path / "encoder.json")
    np.testing.assert_array_equal(grown.transform(LOG), before)
    assert grown.transform(later)[:, 0].tolist() == [sizes["site"], sizes["site"], 0]
    added = {name: size - sizes[name] for name, size in grown.field_sizes_.items()}
    assert added == ({"site": 1, "item": 0, "item.code": 2, "tags": 1, "seen": 2} if kinds else {"site": 1, "item": 1})
    assert grown.fields_ == encoder.fields_


def test_renumbering_ids_that_are_in_use_gets_a_warning():
    encoder = FieldEncoder().fit(LOG[["site"]]).partial_fit(LOG)
    encoder.transform(LOG)
    with pytest.warns(UserWarning, match="use `grow`"):
        encoder.partial_fit(LOG)


@pytest.mark.parametrize(
    ("name", "values"),
    [("user_id", N), ("movieId", N), ("u", np.tile(N, 3)), ("u", np.tile(RNG.integers(1e9, size=50), 4))],
)
def test_binning_ids_gets_a_warning(name, values):
    with pytest.warns(UserWarning, match="looks like ids"):
        FieldEncoder().fit(pd.DataFrame({name: values}))


def test_quantities_get_no_warning():
    frame = pd.DataFrame({"age": RNG.integers(18, 90, 5000), "paid": RNG.lognormal(5, 1, 5000).astype(int)})
    assert FieldEncoder().fit(frame).field_sizes_ == {"age": 22, "paid": 22}


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
def test_a_time_is_one_category_in_any_spelling(zone):
    times = pd.Series(pd.to_datetime(["2024-03-02 00:00:00.0", "2024-03-02 01:00:00.5"])).dt.tz_localize(zone)
    spellings = times, times.astype(str), times.map(pd.Timestamp.isoformat), times.dt.as_unit("ns")
    mixed = pd.concat([spellings[1], spellings[2]])
    for fitted in *spellings, mixed:
        assert {str(codes(fitted, new, kinds=None)) for new in spellings} in ({"[[2], [3]]"}, {"[[3], [2]]"})
    assert codes(spellings[1], kinds=None) == [[2], [3]]


def test_extension_types_read_as_in_a_csv(tmp_path):
    frame = pd.DataFrame({"age": pd.cut([1, 5, 9], 2), "month": pd.period_range("2020-01", periods=3, freq="M")})
    encoder = FieldEncoder(1).fit(frame.astype(str))
    assert encoder.transform(frame).tolist() == [[2, 2], [2, 3], [3, 4]]
    key = uuid.UUID(int=5)
    pq.write_table(pa.table({"key": pa.array([key.bytes], pa.uuid())}), tmp_path / "keys.parquet")
    fitted = encode_table(tmp_path / "keys.parquet", tmp_path / "t.h5", None, FieldEncoder(1), verbose=False)
    assert fitted.transform(pd.DataFrame({"key": [str(key), key]})).tolist() == [[2], [2]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kinds", [None, "auto"])
def test_scikit_learns_checks(kinds):
    results = check_estimator(FieldEncoder(kinds=kinds), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert len(results) > 40

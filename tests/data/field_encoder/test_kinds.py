import datetime
import json
import pickle
import re
import uuid
from unittest import mock

import h5py
import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

from keras_seq.data import FieldEncoder, encode_table
from keras_seq.data.field_encoder._encoder import column_kinds, date_columns, instants
from keras_seq.data.field_encoder._kinds import base
from tests.helpers import ROOT, numpy, tensorflow_only

RNG = np.random.default_rng(0)
N = np.arange(400)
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
    """Fits an encoder on `values`, and encodes `new`, or else the same values."""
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
    assert codes([[], []], new, max_tokens=2) == [[0, 0], [0, -1], [1, -1], [1, -1]]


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


@pytest.mark.parametrize(
    ("values", "kinds", "message"),
    [
        ([1], "automatic", '`kinds` must be "auto"'),
        ([1], {"c": "token"}, "Did you mean 'tokens'"),
        ([1], {"d": "number"}, "`kinds` must name columns"),
        ([1, "two"], {"c": "number"}, "'two'.*at index 1"),
        ([[0.5, 1], [0.5, 1], [2.5]], {"c": "vector"}, "vectors of 2 finite numbers.*at index 2"),
        ([[0.5, np.inf]], "auto", "finite numbers"),
        ([[["a"]]], "auto", "flat lists"),
        ([["a"]], None, "`kinds` must be"),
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
    frame = frame.assign(item=frame["item"] + N % 3 / 2, price=frame["price"] * 1.1)
    columns = {name: frame[name].to_numpy("float64") for name in ("item", "price", "unix")}
    columns |= {name: frame[name].astype("string").fillna("").to_numpy(str) for name in ("site", "genres", "when")}
    columns |= {name: np.array([[*map(str, cell), *[""] * 4][:4] for cell in frame[name]]) for name in ("tags", "seen")}
    columns["photo"] = np.array([[np.nan] * 3 if cell is None else cell for cell in frame["photo"]])
    import tensorflow as tf

    layer = encoder.to_keras()
    serve = tf.function(lambda given: layer(given), input_signature=[layer.input_signature], autograph=False)
    np.testing.assert_allclose(numpy(serve(columns)), encoder.transform(frame), atol=1e-6)


def test_growing_keeps_every_id(tmp_path):
    names = ["site", "item", "tags", "seen"]
    FieldEncoder(2, 8).fit(LOG[names]).save(tmp_path / "encoder.json")
    encoder = FieldEncoder.load(tmp_path / "encoder.json")
    before = encoder.transform(LOG)
    sizes = encoder.field_sizes_
    later = LOG[:3].assign(
        site=["aaa", "aaa", "once"], item=[1, 1, 7], tags=[["d"], ["D"], ["a"]], seen=[[2], [2, 1], []]
    )
    encoder.grow(later).save(tmp_path / "encoder.json")
    grown = FieldEncoder.load(tmp_path / "encoder.json")
    np.testing.assert_array_equal(grown.transform(LOG), before)
    assert grown.transform(later)[:, 0].tolist() == [sizes["site"], sizes["site"], 0]
    added = {name: size - sizes[name] for name, size in grown.field_sizes_.items()}
    assert added == {"site": 1, "item": 0, "item.code": 2, "tags": 1, "seen": 2}
    assert grown.fields_ == encoder.fields_


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
def test_a_time_is_one_category_in_any_spelling(zone):
    times = pd.Series(pd.to_datetime(["2024-03-02 00:00:00.0", "2024-03-02 01:00:00.5"])).dt.tz_localize(zone)
    spellings = times, times.astype(str), times.map(pd.Timestamp.isoformat), times.dt.as_unit("ns")
    mixed = pd.concat([spellings[1], spellings[2]])
    for fitted in *spellings, mixed:
        assert {str(codes(fitted, new, kinds={"c": "category"})) for new in spellings} in (
            {"[[2], [3]]"},
            {"[[3], [2]]"},
        )


def test_extension_types_read_as_in_a_csv(tmp_path):
    frame = pd.DataFrame({"age": pd.cut([1, 5, 9], 2), "month": pd.period_range("2020-01", periods=3, freq="M")})
    encoder = FieldEncoder(1).fit(frame.astype(str))
    assert encoder.transform(frame).tolist() == [[2, 2], [2, 3], [3, 4]]
    key = uuid.UUID(int=5)
    pq.write_table(pa.table({"key": pa.array([key.bytes], pa.uuid())}), tmp_path / "keys.parquet")
    fitted = encode_table(tmp_path / "keys.parquet", tmp_path / "t.h5", None, FieldEncoder(1), verbose=False)
    assert fitted.transform(pd.DataFrame({"key": [str(key), key]})).tolist() == [[2], [2]]


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(FieldEncoder(), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert len(results) > 40


@pytest.mark.parametrize("use", ["transform", "save", "pickle"])
def test_partial_fit_never_renumbers_ids_that_are_in_use(use, tmp_path):
    encoder = FieldEncoder().fit(LOG[["site"]]).partial_fit(LOG)
    if use == "transform":
        encoder.transform(LOG)
    elif use == "save":
        encoder.save(tmp_path / "encoder.json")
    else:
        encoder = pickle.loads(pickle.dumps(encoder))
    with pytest.raises(ValueError, match="call `grow`"):
        encoder.partial_fit(LOG.assign(site="ads"))
    assert encoder.transform(LOG[:3]).tolist() == [[2], [3], [1]]


def test_columns_are_described_and_give_their_instants(encoder):
    kinds = column_kinds(encoder)
    assert (kinds["item"], kinds["when"]) == ("number, code (40 values)", "date (hour, weekday, day, month)")
    assert date_columns(encoder) == ["when"]
    zoned = LOG[:2].assign(seen_at=["2024-10-27 02:30+02:00", "2024-10-27 02:10+01:00"])
    assert np.diff(instants(encoder, zoned, "seen_at")).tolist() == [40 * 60]
    assert np.diff(instants(encoder, zoned, "WHEN")).tolist() == [25 * 3600]


def test_the_guides_new_kind_needs_only_its_own_module(tmp_path):
    (source,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/contributing.md").read_text("utf-8"), re.DOTALL)
    frame = pd.DataFrame({"paint": ["#ff0000", "#0033FF", None], "site": "news"})
    with mock.patch.dict(base.KINDS), mock.patch.dict(base.STORED):
        exec(source, {})
        frame.to_csv(tmp_path / "log.csv", index=False)
        guessed = encode_table(tmp_path / "log.csv", tmp_path / "t.h5", None, FieldEncoder(1), verbose=False)
        guessed.save(tmp_path / "encoder.json")
        named = FieldEncoder(1, kinds={"paint": "colour"}).fit(frame)
        expected = [[1, 0, 0, 2], [0, 0.2, 1, 2], [0, 0, 0, 2]]
        for each in named, FieldEncoder.load(tmp_path / "encoder.json"), pickle.loads(pickle.dumps(guessed)):
            np.testing.assert_allclose(each.transform(frame), expected)
        if keras.backend.backend() == "tensorflow":
            columns = {name: frame[name].fillna("").to_numpy(str) for name in frame}
            np.testing.assert_allclose(numpy(named.to_keras()(columns)), expected)
